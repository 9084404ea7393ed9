_option_: {name: second_car, tasks: [lidar]}
_target_: densefeed.transforms.lidar.Voxelizer
size: [0.05, 0.05, 0.1]  # x, y, z in metres
range: [0, -40, -3, 70.4, 40, 1]
points_per_voxel: 5
max_voxels: 17000
max_voxels_eval: 40000
padded: false  # true gives each sample a row of max_voxels, for DataParallel
