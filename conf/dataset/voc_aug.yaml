_target_: densefeed.datamodules.VocAugDataModule
root: null
val_split: null
split_seed: 0
exclude: null
sbd_root: null
