_target_: densefeed.datamodules.SegmentationFolderDataModule
root: null
val_split: null
split_seed: 0
scene_pattern: null  # a regular expression that finds the scene in an id
exclude: null
manifest: null  # a table that lists the samples, such as pairs.csv
layout: null  # folders, siblings, beside, mmseg, cvat, coco, yolo or labelme; null recognises it
images: null  # the folder of photos, where its name is not recognised
masks: null  # the folder of masks, likewise
annotations: null  # the COCO files or YOLO settings to read, where there are rivals
box_labels: null  # fill or ignore, for objects with no outline
crowds: null  # fill or ignore, for COCO's iscrowd; null judges by the file
classes: []  # such as [background,road]; by default the export's
first_value: 0
ignore_values: null
ignore_colors: []
mask_suffix: ''
palette_masks: null
transparent: null
jpeg_masks: null  # true reads them, though compression changes labels
orientation: null
tile: null  # such as [512,512], to read large TIFFs in tiles
tile_overlap: null  # in pixels
bands: null  # all, or a list such as [3,0,1]
value_range: null  # the values for black and white, such as [0,4000]; or full
