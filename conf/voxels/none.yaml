_option_: {name: none, tasks: null}
_target_: null
size: null  # ignored, as are the rest, so that a sweep can have a baseline
range: null
points_per_voxel: null
max_voxels: null
max_voxels_eval: null
padded: null
