# mmsegmentation 1.2's recipe, with its four-GPU batch.
defaults:
  - config
  - _self_
  - override dataset: cityscapes
  - override scale: mmseg
  - override crop: balanced
  - override aug: mmseg
  - override normalize: imagenet

global_batch_size: 8
eval_batch_size: 1
recipe:
  crop_size: [512, 1024]
  fit_size: [1024, 2048]
