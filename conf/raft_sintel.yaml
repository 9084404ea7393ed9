# RAFT's Sintel stage, on a mixture of five parts.
defaults:
  - config
  - _self_
  - override dataset: raft_sintel_mix
  - override scale: random
  - override crop: raft
  - override aug: raft
  - override pad: raft
  - override normalize: float255

global_batch_size: 6
recipe:
  crop_size: [368, 768]
  min_log2: -0.2
  max_log2: 0.6
