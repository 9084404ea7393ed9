_target_: densefeed.datamodules.LidarFolderDataModule
root: null
manifest: null  # a table of the samples, for any other layout
val_split: null
split_seed: 0
scene_pattern: null  # a regular expression that finds the scene in an id
exclude: null
classes: null  # null follows the anchors or the experiment, or else is every name in the labels
num_features: 4
sweeps: null  # the scans in a cloud, counting the key scan (null is 1); above 1, each drive needs a poses.txt
scan_rate: null  # scans per second, for drives that have no times
fields: null  # such as [x,y,z,intensity,red], for files that name them
origin: null  # center or [x,y,z], to subtract; null centres the clouds that lie far out
field_origin: null  # to subtract from each field after z; null centres those that float32 would blur
angle_unit: null  # degrees or radians, in labelCloud's files; null follows labels/_classes.json
min_iou: null  # the 3D IoU of a match, such as 0.5 or {cart:0.25}; null is 0.7 for vehicles, else 0.5
point_labels: null  # the field with each point's class, or file; in place of boxes
first_value: null  # what those labels store for the first class; null is 0
ignore_values: null  # and for unlabelled points; null is [-1,255]
focal_length: null  # in pixels, for 16-bit depth/<id>.png in place of points
depth_unit: null  # the metres that their value 1 stands for
