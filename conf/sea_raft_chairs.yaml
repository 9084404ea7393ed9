# SEA-RAFT's second stage.
defaults:
  - config
  - _self_
  - override dataset: flying_chairs
  - override scale: sea_raft
  - override crop: raft
  - override aug: raft
  - override pad: raft
  - override normalize: float255

global_batch_size: 16
recipe:
  crop_size: [368, 496]
  min_log2: -0.1
  max_log2: 1.0
