# SEA-RAFT's KITTI stage, on all 200 pairs and with no flips.
defaults:
  - config
  - _self_
  - override dataset: kitti_flow_2015
  - override mode: train_noval
  - override scale: sea_raft
  - override crop: raft
  - override aug: raft
  - override pad: raft
  - override normalize: float255

global_batch_size: 16
recipe:
  crop_size: [432, 960]
  min_log2: -0.2
  max_log2: 0.4
  hflip_p: 0.0
