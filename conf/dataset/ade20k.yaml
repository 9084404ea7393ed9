_target_: densefeed.datamodules.Ade20kDataModule
root: null
val_split: null
split_seed: 0
exclude: null
