# Middlebury: a few small pairs with dense flow.
_target_: densefeed.datamodules.MiddleburyDataModule
root: null
val_split: null
split_seed: 0
exclude: null
