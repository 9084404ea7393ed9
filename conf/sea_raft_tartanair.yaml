# SEA-RAFT's first stage, on all of TartanAir V1.
defaults:
  - config
  - _self_
  - override dataset: sea_raft_tartanair_data
  - override mode: train_noval
  - override scale: sea_raft
  - override crop: raft
  - override aug: raft
  - override pad: raft
  - override normalize: float255

global_batch_size: 32
recipe:
  crop_size: [480, 640]
  min_log2: -0.2
  max_log2: 0.4
