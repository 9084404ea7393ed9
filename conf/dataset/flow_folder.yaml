_target_: densefeed.datamodules.FlowFolderDataModule
root: null
manifest: null  # a table of the samples, for any other layout
val_split: null
split_seed: 0
scene_pattern: null  # a regular expression that finds the scene in an id
exclude: null
labelled: null  # false trains on videos or frames that have no flow; null is true
sparse: false
png_encoding: null  # kitti, tartanair (V2), dsec or virtual_kitti; null is kitti if the frames confirm it
gaps: null  # pair or skip, for the frames on both sides of a gap in their names
bands: null  # all, or a list such as [3,0,1]
value_range: null  # the values for black and white, such as [0,4000]; or full
