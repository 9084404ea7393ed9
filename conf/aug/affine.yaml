# Rotation and shear. For flow, frame 2 has a further draw of its own.
_option_: {name: affine, tasks: [flow, segmentation]}
hflip:
  _target_: densefeed.transforms.HorizontalFlip
  p: 0.5
rotate:
  _target_: densefeed.transforms.RandomRotation
  p: 0.8
  degrees: 10
  second_frame_degrees: 1.5
shear:
  _target_: densefeed.transforms.RandomShear
  p: 0.5
  degrees: 5
  second_frame_degrees: 1
