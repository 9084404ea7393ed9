# DAFormer's recipe: two of GTA5's images, and two of Cityscapes' without their labels.
defaults:
  - config
  - _self_
  - override dataset: gta5
  - override dataset@val_dataset: daformer_cityscapes_data
  - override mode: train_noval
  - override scale: fit
  - override crop: balanced
  - override aug: basic
  - override strong: daformer
  - override normalize: imagenet

global_batch_size: 4
eval_batch_size: 1
unlabelled: val_dataset:train
labelled_share: 0.5
rare_class_temperature: 0.01
recipe:
  crop_size: [512, 512]
  fit_size: [720, 1280]
