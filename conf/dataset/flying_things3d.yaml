_target_: densefeed.datamodules.FlyingThings3DDataModule
root: null
val_split: null
split_seed: 0
exclude: null
occlusions: false
edition: full  # or subset, half_res
pass_name: clean  # or final, both
camera: left  # or right, both
direction: forward  # or backward, both
skip_unused: false
