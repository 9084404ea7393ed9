_target_: densefeed.datamodules.FlyingChairs2DataModule
root: null
val_split: null
split_seed: 0
exclude: null
occlusions: false
direction: forward  # or backward, both
