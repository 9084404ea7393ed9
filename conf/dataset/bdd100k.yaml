# BDD100K: dashcam photos in Cityscapes' 19 classes.
_target_: densefeed.datamodules.Bdd100kDataModule
root: null
val_split: null
split_seed: 0
exclude: null
