_target_: densefeed.datamodules.SegmentationFolderDataModule
root: null
val_split: null
split_seed: 0
scene_pattern: null  # a regular expression that finds the scene in an id
exclude: null
classes: []  # such as [background,road]
first_value: 0
ignore_values: null
ignore_colors: []
mask_suffix: ''
palette_masks: null
transparent: null
orientation: null
bands: null  # such as [3,0,1]
value_range: null  # the values for black and white, such as [0,4000]
