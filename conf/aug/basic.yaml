# A step whose p has no entry for the task is left out.
_option_: {name: basic, tasks: null}
hflip:
  _target_: densefeed.transforms.HorizontalFlip
  p: {flow: 0.5, segmentation: 0.5}
vflip:
  _target_: densefeed.transforms.VerticalFlip
  p: {flow: 0.5}
paste: null  # the null steps hold their places in the order for heavy
objects: null
flip_y:
  _target_: densefeed.transforms.lidar.RandomSceneFlip
  p: {lidar: 0.5}
  axis: y
turn:
  _target_: densefeed.transforms.lidar.RandomSceneRotation
  p: {lidar: 1.0}
  degrees: [-20, 20]
rescale:
  _target_: densefeed.transforms.lidar.RandomSceneScale
  p: {lidar: 1.0}
  factor: [0.95, 1.05]
translate: null
range:
  _target_: densefeed.transforms.lidar.RangeFilter
  p: {boxes: 1.0}
shuffle:
  _target_: densefeed.transforms.lidar.ShufflePoints
  p: {lidar: 1.0}
