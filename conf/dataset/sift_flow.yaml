_target_: densefeed.datamodules.SiftFlowDataModule
root: null
val_split: null
split_seed: 0
exclude: null
labels: semantic  # or geometric
