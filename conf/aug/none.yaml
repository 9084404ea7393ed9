_option_: {name: none, tasks: [flow, segmentation, lidar]}
