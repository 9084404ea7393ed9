defaults:
  - basic
  - _self_

_option_: {name: heavy, tasks: null}
shift:
  _target_: densefeed.transforms.RandomShift
  p: {flow: 0.5}
  max_share: 0.05
zoom:
  _target_: densefeed.transforms.RandomZoom
  p: {flow: 0.5, segmentation: 0.5}
  max_change: {flow: 0.05, segmentation: 0.25}
rotate:
  _target_: densefeed.transforms.RandomRotation
  p: {segmentation: 0.5}
  degrees: 10
color:
  _target_: densefeed.transforms.PhotometricDistortion
  p: {segmentation: 1.0}
paste:
  _target_: densefeed.transforms.lidar.PasteObjects
  p: {boxes: 1.0}
  up_to: 10
objects:
  _target_: densefeed.transforms.lidar.RandomObjectMotion
  p: {boxes: 1.0}
  std: [0.5, 0.5, 0.1]
  degrees: 20
  clear: true
turn:
  degrees: [-45, 45]
translate:
  _target_: densefeed.transforms.lidar.RandomSceneShift
  p: {lidar: 1.0}
  std: [0.2, 0.2, 0.2]
