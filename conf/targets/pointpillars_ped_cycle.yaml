_option_: {name: pointpillars_ped_cycle, tasks: [lidar]}
_target_: densefeed.transforms.lidar.AnchorTargets
stride: 1
placement: centers
min_voxels: 2
direction_bins: 2
direction_offset: 1.5707963267948966
anchors:  # sizes are [l,w,h]; null yaws are SECOND's two
  Cyclist:
    _target_: densefeed.transforms.lidar.Anchor
    sizes: [[1.76, 0.6, 1.73]]
    z: -1.465
    matched: 0.5
    unmatched: 0.35
    yaws: null
  Pedestrian:
    _target_: densefeed.transforms.lidar.Anchor
    sizes: [[0.8, 0.6, 1.73]]
    z: -1.465
    matched: 0.5
    unmatched: 0.35
    yaws: null
