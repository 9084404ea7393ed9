# The recipe of torchvision's segmentation reference, with its eight-GPU batch.
defaults:
  - config
  - _self_
  - override dataset: voc2012
  - override scale: torchvision
  - override crop: random
  - override aug: torchvision
  - override pad: black
  - override normalize: imagenet

global_batch_size: 32
eval_batch_size: 1
recipe:
  crop_size: [480, 480]
  pad_multiple: 1
