# Mask2Former's recipe for semantic segmentation.
defaults:
  - config
  - _self_
  - override dataset: ade20k
  - override scale: mask2former
  - override crop: mask2former
  - override aug: mmseg
  - override pad: zero
  - override normalize: imagenet

global_batch_size: 16
eval_batch_size: 1
recipe:
  crop_size: [512, 512]
