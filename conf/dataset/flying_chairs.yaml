# FlyingChairs: rendered chairs that move over photos, with dense flow.
_target_: densefeed.datamodules.FlyingChairsDataModule
root: null
val_split: null
split_seed: 0
exclude: null
