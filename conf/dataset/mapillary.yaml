# Mapillary Vistas: street photos from around the world, in 65, 123 or Cityscapes' 19 classes.
_target_: densefeed.datamodules.MapillaryDataModule
root: null
val_split: null
split_seed: 0
exclude: null
labels: v1.2  # or v2.0, cityscapes
