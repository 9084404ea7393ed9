_option_: {name: none, tasks: [flow, segmentation, lidar]}
_target_: null
size: null  # ignored, so that a sweep over crop.size can have a baseline
