_option_: {name: openpcdet_pointpillars, tasks: [lidar]}
_target_: densefeed.transforms.lidar.AnchorTargets
stride: 2
placement: ends
min_voxels: 0
direction_bins: 2
direction_offset: 0.78539
anchors:  # sizes are [l,w,h]; z is OpenPCDet's bottom height plus half of h
  Car:
    _target_: densefeed.transforms.lidar.Anchor
    sizes: [[3.9, 1.6, 1.56]]
    z: -1.0
    matched: 0.6
    unmatched: 0.45
    yaws: [0, 1.57]
  Pedestrian:
    _target_: densefeed.transforms.lidar.Anchor
    sizes: [[0.8, 0.6, 1.73]]
    z: 0.265
    matched: 0.5
    unmatched: 0.35
    yaws: [0, 1.57]
  Cyclist:
    _target_: densefeed.transforms.lidar.Anchor
    sizes: [[1.76, 0.6, 1.73]]
    z: 0.265
    matched: 0.5
    unmatched: 0.35
    yaws: [0, 1.57]
