_option_: {name: second_all, tasks: [lidar]}
_target_: densefeed.transforms.lidar.Voxelizer
size: [0.05, 0.05, 0.1]  # x, y, z in metres
range: [0, -32, -3, 52.8, 32, 1]
points_per_voxel: 5
max_voxels: 30000
max_voxels_eval: 60000
padded: false  # true gives each sample a row of max_voxels, for DataParallel
