# KITTI 2012: static street scenes with sparse flow.
_target_: densefeed.datamodules.KittiFlow2012DataModule
root: null
val_split: null
split_seed: 0
exclude: null
occlusions: false
flow_type: occ  # or noc
