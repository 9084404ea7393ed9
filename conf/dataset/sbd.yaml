_target_: densefeed.datamodules.SbdDataModule
root: null
val_split: null
split_seed: 0
exclude: null
