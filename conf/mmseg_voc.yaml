# mmsegmentation 1.2's recipe, with its four-GPU batch.
defaults:
  - config
  - _self_
  - override dataset: voc2012
  - override scale: mmseg
  - override crop: balanced
  - override aug: mmseg
  - override normalize: imagenet

global_batch_size: 16
eval_batch_size: 1
recipe:
  crop_size: [512, 512]
  fit_size: [512, 2048]
