# Spring: rendered scenes in high resolution, with dense flow for both cameras.
_target_: densefeed.datamodules.SpringDataModule
root: null
val_split: null
split_seed: 0
exclude: null
camera: both  # or left, right
direction: both  # or forward, backward
