_option_: {name: centerpoint, tasks: [lidar]}
drop:
  _target_: densefeed.transforms.lidar.DropBoxes
  p: 1.0
  min_points: 0
  difficulty: [-1]
paste:
  _target_: densefeed.transforms.lidar.PasteObjects
  p: 1.0
  up_to: ${...recipe.paste_up_to}  # a number, or one for each class; null is 15
  min_points: ${...recipe.paste_min_points}  # likewise; null is 5
  skip_difficulty: [-1]
  rate: 1.0
  clear: false
  importance: 1.0
flip_y:
  _target_: densefeed.transforms.lidar.RandomSceneFlip
  p: 0.5
  axis: y
flip_x:
  _target_: densefeed.transforms.lidar.RandomSceneFlip
  p: 0.5
  axis: x
turn:
  _target_: densefeed.transforms.lidar.RandomSceneRotation
  p: 1.0
  degrees: [-45, 45]
rescale:
  _target_: densefeed.transforms.lidar.RandomSceneScale
  p: 1.0
  factor: [0.9, 1.1]
translate:
  _target_: densefeed.transforms.lidar.RandomSceneShift
  p: 1.0
  std: [0.5, 0.5, 0.5]
range:
  _target_: densefeed.transforms.lidar.RangeFilter
  p: 1.0
shuffle:
  _target_: densefeed.transforms.lidar.ShufflePoints
  p: 1.0
