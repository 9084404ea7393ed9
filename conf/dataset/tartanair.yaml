# TartanAir V1 or V2: flights through rendered worlds, with dense flow.
_target_: densefeed.datamodules.TartanAirDataModule
root: null
val_split: null
split_seed: 0
exclude: null
occlusions: false
version: null  # 1 or 2; null takes what is there
difficulty: both  # or easy, hard
flow_type: occ  # or noc
sparse: false
