# GTA5: street scenes from a game, in Cityscapes' 19 classes.
_target_: densefeed.datamodules.Gta5DataModule
root: null
val_split: null
split_seed: 0
exclude: null
