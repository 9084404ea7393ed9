_target_: densefeed.datamodules.SyntheticSegmentationDataModule
root: null
val_split: null
split_seed: 0
exclude: null
num_samples: 256
size: [128, 192]
