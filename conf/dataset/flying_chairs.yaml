_target_: densefeed.datamodules.FlyingChairsDataModule
root: null
val_split: null
split_seed: 0
exclude: null
