_target_: densefeed.datamodules.FlowFolderDataModule
root: null
val_split: null
split_seed: 0
exclude: null
sparse: false
png_encoding: kitti  # or tartanair (V2), or dsec
