# HD1K: driving sequences with sparse flow.
_target_: densefeed.datamodules.HD1KDataModule
root: null
val_split: null
split_seed: 0
exclude: null
