# SEA-RAFT's fourth stage, on Things, Sintel, KITTI and HD1K.
defaults:
  - config
  - _self_
  - override dataset: sea_raft_tskh_mix
  - override scale: sea_raft
  - override crop: raft
  - override aug: raft
  - override pad: raft
  - override normalize: float255

global_batch_size: 32
recipe:
  crop_size: [432, 960]
  min_log2: -0.2
  max_log2: 0.6
