_option_: {name: pointpillars_car, tasks: [lidar]}
_target_: densefeed.transforms.lidar.AnchorTargets
stride: 2
placement: centers
min_voxels: 2
direction_bins: 2
direction_offset: 1.5707963267948966
anchors:  # sizes are [l,w,h]; null yaws are SECOND's two
  Car:
    _target_: densefeed.transforms.lidar.Anchor
    sizes: [[3.9, 1.6, 1.56]]
    z: -1.78
    matched: 0.6
    unmatched: 0.45
    yaws: null
