_target_: densefeed.datamodules.SintelDataModule
root: null
val_split: null
split_seed: 0
exclude: null
occlusions: false
pass_name: clean  # or final, both
mask_invalid: true
