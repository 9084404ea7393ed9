_option_: {name: openpcdet_pointpillars, tasks: [lidar]}
_target_: densefeed.transforms.lidar.Voxelizer
size: [0.16, 0.16, 4]  # x, y, z in metres
range: [0, -39.68, -3, 69.12, 39.68, 1]
points_per_voxel: 32
max_voxels: 16000
max_voxels_eval: 40000
padded: false  # true gives each sample a row of max_voxels, for DataParallel
