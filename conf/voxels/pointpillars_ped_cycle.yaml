_option_: {name: pointpillars_ped_cycle, tasks: [lidar]}
_target_: densefeed.transforms.lidar.Voxelizer
size: [0.16, 0.16, 3]  # x, y, z in metres
range: [0, -19.84, -2.5, 47.36, 19.84, 0.5]
points_per_voxel: 100
max_voxels: 12000
max_voxels_eval: 12000
padded: false  # true gives each sample a row of max_voxels, for DataParallel
