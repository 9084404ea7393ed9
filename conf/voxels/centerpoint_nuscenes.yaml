_option_: {name: centerpoint_nuscenes, tasks: [lidar]}
_target_: densefeed.transforms.lidar.Voxelizer
size: [0.075, 0.075, 0.2]  # x, y, z in metres
range: [-54, -54, -5, 54, 54, 3]
points_per_voxel: 10
max_voxels: 120000
max_voxels_eval: 160000
padded: false  # true gives each sample a row of max_voxels, for DataParallel
