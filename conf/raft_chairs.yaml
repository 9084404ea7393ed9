# RAFT's first stage. Its model maps 0..255 to -1..1 itself.
defaults:
  - config
  - _self_
  - override dataset: flying_chairs
  - override scale: random
  - override crop: raft
  - override aug: raft
  - override pad: raft
  - override normalize: float255

global_batch_size: 10
recipe:
  crop_size: [368, 496]
  min_log2: -0.1
  max_log2: 1.0
