# LoveDA: rural and urban land seen from above, in 7 classes.
_target_: densefeed.datamodules.LoveDaDataModule
root: null
val_split: null
split_seed: 0
exclude: null
domain: both  # or rural, urban
