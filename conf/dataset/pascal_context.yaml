_target_: densefeed.datamodules.PascalContextDataModule
root: null
val_split: null
split_seed: 0
exclude: null
classes: 59  # or 60
order: ascending  # or voc_first
