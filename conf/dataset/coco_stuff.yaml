# COCO-Stuff 164k: everyday photos in 80 classes of things and 91 of stuff.
_target_: densefeed.datamodules.CocoStuffDataModule
root: null
val_split: null
split_seed: 0
exclude: null
