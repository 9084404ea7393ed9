# PASCAL VOC 2012: photos with 20 classes of objects, and the background.
_target_: densefeed.datamodules.Voc2012DataModule
root: null
val_split: null
split_seed: 0
exclude: null
