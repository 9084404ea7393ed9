_option_: {name: second, tasks: [lidar]}
drop:
  _target_: densefeed.transforms.lidar.DropBoxes
  p: 0.0
  min_points: 0
  difficulty: [-1]
paste:
  _target_: densefeed.transforms.lidar.PasteObjects
  p: 1.0
  up_to: ${...recipe.paste_up_to}  # a number, or one for each class; null is 15
  min_points: ${...recipe.paste_min_points}  # likewise; null is 5
  skip_difficulty: [-1]
  rate: 1.0
  clear: true
  importance: 1.0
objects:
  _target_: densefeed.transforms.lidar.RandomObjectMotion
  p: 1.0
  std: [1.0, 1.0, 0.5]
  degrees: 45
  tries: 100
  clear: false
flip_y:
  _target_: densefeed.transforms.lidar.RandomSceneFlip
  p: 0.5
  axis: y
flip_x:
  _target_: densefeed.transforms.lidar.RandomSceneFlip
  p: 0.0
  axis: x
turn:
  _target_: densefeed.transforms.lidar.RandomSceneRotation
  p: 1.0
  degrees: [-45, 45]
rescale:
  _target_: densefeed.transforms.lidar.RandomSceneScale
  p: 1.0
  factor: [0.95, 1.05]
translate:
  _target_: densefeed.transforms.lidar.RandomSceneShift
  p: 0.0
  std: [0.2, 0.2, 0.2]
range:
  _target_: densefeed.transforms.lidar.RangeFilter
  p: 1.0
shuffle:
  _target_: densefeed.transforms.lidar.ShufflePoints
  p: 1.0
