# SEA-RAFT's third stage.
defaults:
  - config
  - _self_
  - override dataset: raft_things_data
  - override scale: sea_raft
  - override crop: raft
  - override aug: raft
  - override pad: raft
  - override normalize: float255

global_batch_size: 32
recipe:
  crop_size: [432, 960]
  min_log2: -0.4
  max_log2: 0.8
