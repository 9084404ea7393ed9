_target_: densefeed.datamodules.SyntheticLidarDataModule
root: null
val_split: null
split_seed: 0
exclude: null
classes: null  # null follows the anchors or the experiment, or else is [Car,Pedestrian,Cyclist]
field_of_view: true
road_planes: false
num_samples: 160
