# For point segmentation with sparse convolutions: 5 cm, over all that the sensor sees.
_option_: {name: sparse, tasks: [lidar]}
_target_: densefeed.transforms.lidar.Voxelizer
size: [0.05, 0.05, 0.05]  # x, y, z in metres
range: [-88, -88, -32, 88, 88, 16]
points_per_voxel: 1
max_voxels: 80000
max_voxels_eval: 400000
padded: false  # true gives each sample a row of max_voxels, for DataParallel
