# tfoptflow's PWC-Net run on Chairs and half-resolution Things.
defaults:
  - config
  - _self_
  - override dataset: chairs_things_mix
  - override crop: random
  - override aug: tfoptflow
  - override pad: black

global_batch_size: 16
recipe:
  crop_size: [256, 448]
  pad_multiple: 64
