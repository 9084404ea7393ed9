_option_: {name: unit, tasks: [flow, segmentation, lidar]}
_target_: null  # what a DataModule does by default
