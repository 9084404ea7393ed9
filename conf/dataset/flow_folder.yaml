_target_: densefeed.datamodules.FlowFolderDataModule
root: null
manifest: null  # a table of the samples, for any other layout
val_split: null
split_seed: 0
scene_pattern: null  # a regular expression that finds the scene in an id
exclude: null
sparse: false
png_encoding: null  # kitti, tartanair (V2), dsec or virtual_kitti; null is kitti
bands: null  # such as [3,0,1]
value_range: null  # the values for black and white, such as [0,4000]
