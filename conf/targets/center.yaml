_option_: {name: center, tasks: [lidar]}
_target_: densefeed.transforms.lidar.CenterTargets
heads: null  # the classes of each, as [[Car],[Van,Truck]]; null is one head for all
stride: 8
overlap: 0.1
min_radius: 2
