_target_: densefeed.datamodules.SyntheticFlowDataModule
root: null
val_split: null
split_seed: 0
exclude: null
occlusions: false
num_samples: 256
size: [128, 192]
