_option_: {name: second_all, tasks: [lidar]}
_target_: densefeed.transforms.lidar.AnchorTargets
stride: 8
placement: ends
min_voxels: 0
direction_bins: 2
direction_offset: 1.5707963267948966
anchors:  # sizes are [l,w,h]; null yaws are SECOND's two
  Car:
    _target_: densefeed.transforms.lidar.Anchor
    sizes: [[3.9, 1.6, 1.56]]
    z: -1.0
    matched: 0.6
    unmatched: 0.45
    yaws: null
  Cyclist:
    _target_: densefeed.transforms.lidar.Anchor
    sizes: [[1.76, 0.6, 1.73]]
    z: -0.6
    matched: 0.35
    unmatched: 0.2
    yaws: null
  Pedestrian:
    _target_: densefeed.transforms.lidar.Anchor
    sizes: [[0.8, 0.6, 1.73]]
    z: -0.6
    matched: 0.35
    unmatched: 0.2
    yaws: null
  Van:
    _target_: densefeed.transforms.lidar.Anchor
    sizes: [[5.02808195, 1.87103749, 2.20964255]]
    z: -1.41
    matched: 0.6
    unmatched: 0.45
    yaws: null
