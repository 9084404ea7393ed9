_option_: {name: semantic_kitti, tasks: [lidar]}
_target_: densefeed.transforms.lidar.RangeImage
size: [64, 2048]
degrees: [-25, 3]  # the pitch of the bottom and of the top
