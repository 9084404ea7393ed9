_target_: densefeed.datamodules.KittiObjectDataModule
root: null
val_split: null
split_seed: 0
exclude: null
classes: null  # null follows the anchors or the experiment, or else is [Car,Pedestrian,Cyclist]
field_of_view: true
road_planes: false
split_by: null  # frame, or by default drive: what folds, val_split and test_split keep on one side
