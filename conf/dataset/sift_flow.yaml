# SIFT Flow: small outdoor photos, with semantic or geometric classes.
_target_: densefeed.datamodules.SiftFlowDataModule
root: null
val_split: null
split_seed: 0
exclude: null
labels: semantic  # or geometric
