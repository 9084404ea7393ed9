# Virtual KITTI 2: rendered copies of five drives in ten variations, with dense flow.
_target_: densefeed.datamodules.VirtualKitti2DataModule
root: null
val_split: null
split_seed: 0
exclude: null
variations: null  # such as [clone,fog]; null is all
camera: left  # or right, both
direction: forward  # or backward, both
