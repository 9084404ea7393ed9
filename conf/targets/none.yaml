_option_: {name: none, tasks: null}
_target_: null
stride: null  # ignored, as are the rest, so that a sweep can have a baseline
placement: null
min_voxels: null
direction_bins: null
direction_offset: null
heads: null
overlap: null
min_radius: null
anchors:
  Car: {sizes: null, z: null, matched: null, unmatched: null, yaws: null}
  Cyclist: {sizes: null, z: null, matched: null, unmatched: null, yaws: null}
  Pedestrian: {sizes: null, z: null, matched: null, unmatched: null, yaws: null}
  Van: {sizes: null, z: null, matched: null, unmatched: null, yaws: null}
