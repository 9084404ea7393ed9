# RAFT's mixture of Sintel's two passes, FlyingThings3D, KITTI 2015 and HD1K.
defaults:
  - mix
  - _self_

# RAFT trains on all of Sintel, KITTI and HD1K, so only Things has validation data.
parts:
  sintel_clean: {dataset: sintel, root: null, pass_name: clean, mask_invalid: false, val_split: 0, repeat: 100}
  sintel_final: {dataset: sintel, root: null, pass_name: final, mask_invalid: false, val_split: 0, repeat: 100}
  things: {dataset: flying_things3d, root: null, direction: both, repeat: 1}
  kitti:
    dataset: kitti_flow_2015
    root: null
    val_split: 0
    repeat: 200
    scale: {min_log2: -0.3, max_log2: 0.5}
  hd1k:
    dataset: hd1k
    root: null
    val_split: 0
    repeat: 5
    scale: {min_log2: -0.5, max_log2: 0.2}
