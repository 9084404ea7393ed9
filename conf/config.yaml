# The data settings. Another app can mount this file, or an experiment beside it, so everything
# here and in the groups is relative.
defaults:
  - _self_
  - dataset: synthetic_flow
  - dataset@val_dataset: none
  - mode: train_with_val
  - scale: none
  - crop: none
  - aug: none
  - strong: none
  - pad: none
  - corrupt: none
  - normalize: unit
  - curtain: none
  - voxels: none
  - targets: none
  - range_image: none
  - cache: none

_target_: densefeed.config.build.build
_recursive_: false
_convert_: all

# Settings that every dataset takes, in addition to those in its file.
dataset:
  subset: null            # train on a share, a count, or a file of ids
  test_split: null        # hold out this share of the labelled samples, by scene, as the test set
  folds: null             # cross-validate over this many folds
  fold: null              # the fold to validate on; null is 0
  maps: null              # further maps on images, such as {depth:{resample:bilinear,fill:nan}}
  backward: null          # flow: true adds flow_backward and valid_backward
  frames: null            # flow: the length of a clip; null is 2
  stride: null            # flow: the distance between frames that have no labels; null is 1

batch_size: null          # per device; 8 if neither size is given
global_batch_size: null   # over all devices; batch_size wins
eval_batch_size: null     # per device, in validation and test; null is the training size
num_gpus: null            # null follows the Trainer
num_augments: 1           # views of each training sample, side by side in the batch
steps_per_epoch: null     # null is one pass over the data
seed: null                # null follows seed_everything, or else is 0
without: null             # steps of aug, scale or crop to leave out; under -m, each or balanced
restart_data: false       # ignore a checkpoint's position in the data
allow_overlap: false      # true trains on samples that overlap with validation, and marks the scores
num_workers: null         # null is this rank's share of the cores
worker_type: auto         # process or thread; auto uses processes where possible
prefetch_mb: 512
pin_memory: null          # null pins batches that are bound for a CUDA device
prediction_dir: null
batch_format: null        # another project's keys and conventions

# Segmentation.
label_stride: null
label_offset: null
binary_output: null       # logit or probability: what a model's single channel for two classes holds
class_weighting: null     # rarity, median_frequency, enet, or a list; for labelled points too
rarity_threshold: null
unlabelled: null          # images to train on, for flow too: a folder, val, test, rest or val_dataset:train
labelled_share: null      # of every batch; null pools the labelled and the unlabelled
rare_class_temperature: null  # DAFormer's 0.01 draws images by their rare classes
rare_class_pixels: null   # a class counts in an image above this many pixels; null is 3000

# LiDAR.
point_range: null         # [x,y,z,x,y,z]: crop the points to it
segmentation: null        # true labels each point with its box's class
seg_keep_points: null     # sample this many points, keeping the far ones; or [train,eval]
bcl_keep_voxels: null     # a fixed number of points or voxel means, each with targets
voxel_labels: null        # first or majority: each voxel's label, and each point's voxel
class_balanced: null      # true gives each class of boxes an equal share of the training draws

# An experiment sets these values, and options use them as defaults. If an experiment set a value
# inside a group instead, the value would leak into any option that replaced the experiment's.
recipe:
  crop_size: null
  fit_size: [512, 2048]
  min_log2: null
  max_log2: null
  hflip_p: 0.5
  pad_multiple: 32
  mean: null
  classes: null  # of boxes, where neither dataset.classes nor targets choose them
  paste_up_to: null
  paste_min_points: null
