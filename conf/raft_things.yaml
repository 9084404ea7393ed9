# RAFT's second stage.
defaults:
  - config
  - _self_
  - override dataset: raft_things_data
  - override scale: random
  - override crop: raft
  - override aug: raft
  - override pad: raft
  - override normalize: float255

global_batch_size: 6
recipe:
  crop_size: [400, 720]
  min_log2: -0.4
  max_log2: 0.8
