# Cityscapes: street scenes in 19 classes.
_target_: densefeed.datamodules.CityscapesDataModule
root: null
val_split: null
split_seed: 0
exclude: null
