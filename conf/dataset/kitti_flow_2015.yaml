# KITTI 2015: street scenes with moving cars, and sparse flow.
_target_: densefeed.datamodules.KittiFlow2015DataModule
root: null
val_split: null
split_seed: 0
exclude: null
occlusions: false
flow_type: occ  # or noc
