_target_: densefeed.datamodules.LidarFolderDataModule
root: null
manifest: null  # a table of the samples, for any other layout
val_split: null
split_seed: 0
scene_pattern: null  # a regular expression that finds the scene in an id
exclude: null
classes: null  # null follows the anchors or the experiment, or else is every name in the labels
num_features: 4
focal_length: null  # in pixels, for 16-bit depth/<id>.png in place of points
depth_unit: null  # the metres that their value 1 stands for
