# FlyingChairs2: like FlyingChairs, with backward flow and occlusions too.
_target_: densefeed.datamodules.FlyingChairs2DataModule
root: null
val_split: null
split_seed: 0
exclude: null
occlusions: false
direction: forward  # or backward, both
