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

# What every dataset takes, beside the settings in its own file.
dataset:
  subset: null            # train on a share, a count, or a file of ids
  folds: null             # cross-validate over this many folds
  fold: null              # the one to validate on; null is 0
  maps: null              # further maps on images, such as {depth:{resample:bilinear,fill:nan}}

batch_size: null          # per device; 8 if neither size is given
global_batch_size: null   # over all devices; batch_size wins
eval_batch_size: null     # per device, in validation and test; null is as in training
num_gpus: null            # null follows the Trainer
num_augments: 1           # views of each training sample, side by side in the batch
steps_per_epoch: null     # null is one pass over the data
seed: null                # null follows seed_everything, or else is 0
without: null             # steps of aug that get p=0; under -m, each is one after another
restart_data: false       # ignore a checkpoint's place in the data
allow_overlap: false      # true trains on samples that overlap with validation, and marks the scores
num_workers: null         # null is this rank's share of the cores
worker_type: auto         # processes where they can serve, else threads; or process, or thread
prefetch_mb: 512
pin_memory: null          # null pins batches that are bound for a CUDA device
prediction_dir: null
batch_format: null        # another project's keys and conventions

# Segmentation.
label_stride: null
label_offset: null
class_weighting: null     # rarity, median_frequency, enet, or a list; for labelled points too
rarity_threshold: null
unlabelled: null          # images to train on: a folder, val, test, rest or val_dataset:train
labelled_share: null      # of every batch; null pools the labelled and the unlabelled
rare_class_temperature: null  # DAFormer's 0.01 draws images by their rare classes
rare_class_pixels: null   # an image has a class with more than these; null is 3000

# LiDAR.
point_range: null         # [x,y,z,x,y,z]: crop the points to it
segmentation: null        # true labels each point with its box's class
seg_keep_points: null     # a fixed number of points that keeps the far ones, or [train,eval]
bcl_keep_voxels: null     # a fixed number of points or voxel means, each with targets
voxel_labels: null        # first or majority: each voxel's label, and each point's voxel
class_balanced: null      # true gives each class of boxes an equal share of the training draws

# What an experiment sets, and options read as their defaults. A value set inside a group would
# leak into whichever option replaced it.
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
