_option_: {name: mmseg, tasks: [segmentation]}
hflip:
  _target_: densefeed.transforms.HorizontalFlip
  p: 0.5
  before_padding: true
color:
  _target_: densefeed.transforms.PhotometricDistortion
  p: 1.0
  brightness: 32
  contrast: 0.5
  saturation: 0.5
  hue: 18
  each_p: 0.5
