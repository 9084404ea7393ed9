# SEA-RAFT's Spring stage, at about half the frames' size.
defaults:
  - config
  - _self_
  - override dataset: spring
  - override mode: train_noval
  - override scale: sea_raft
  - override crop: raft
  - override aug: raft
  - override pad: raft
  - override normalize: float255

global_batch_size: 32
recipe:
  crop_size: [540, 960]
  min_log2: -1.0
  max_log2: -0.8
