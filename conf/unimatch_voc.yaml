# UniMatch's recipe, with its batch of 8 labelled and 8 unlabelled images. For a published split,
# give its labeled.txt as dataset.subset.
defaults:
  - config
  - _self_
  - override dataset: voc_aug
  - override scale: unimatch
  - override crop: random
  - override aug: basic
  - override strong: unimatch
  - override pad: black
  - override normalize: imagenet

global_batch_size: 16
eval_batch_size: 1
unlabelled: rest
labelled_share: 0.5
dataset:
  subset: 0.125
recipe:
  crop_size: [321, 321]
  pad_multiple: 1
