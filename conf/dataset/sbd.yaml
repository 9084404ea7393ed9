# SBD: further masks for PASCAL VOC's photos and classes.
_target_: densefeed.datamodules.SbdDataModule
root: null
val_split: null
split_seed: 0
exclude: null
