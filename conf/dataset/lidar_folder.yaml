_target_: densefeed.datamodules.LidarFolderDataModule
root: null
val_split: null
split_seed: 0
exclude: null
classes: null  # null follows the anchors, or else is every name in the labels
num_features: 4
