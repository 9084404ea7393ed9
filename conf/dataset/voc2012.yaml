_target_: densefeed.datamodules.Voc2012DataModule
root: null
val_split: null
split_seed: 0
exclude: null
