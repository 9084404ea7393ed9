# The batch recipe of matconvnet-fcn and CCL.
defaults:
  - config
  - _self_
  - override dataset: voc2012
  - override scale: fcn
  - override aug: basic
  - override normalize: mean

global_batch_size: 10
recipe:
  mean: [116.5692, 111.4438, 102.9367]
