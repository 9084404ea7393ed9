_target_: densefeed.datamodules.FlowFolderDataModule
root: null
manifest: null  # a table of the samples, for any other layout
val_split: null
split_seed: 0
scene_pattern: null  # a regular expression that finds the scene in an id
exclude: null
sparse: false
png_encoding: kitti  # or tartanair (V2), or dsec
