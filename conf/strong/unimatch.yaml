_option_: {name: unimatch, tasks: [segmentation]}
_target_: densefeed.transforms.StrongViews
views: 2
steps:
  color:
    _target_: densefeed.transforms.ColorJitter
    p: 0.8
    brightness: 0.5
    contrast: 0.5
    saturation: 0.5
    hue: 0.25
  gray:
    _target_: densefeed.transforms.RandomGray
    p: 0.2
  blur:
    _target_: densefeed.transforms.RandomBlur
    p: 0.5
    sigma: [0.1, 2.0]
cutmix:
  _target_: densefeed.transforms.CutMix
  p: 0.5
  area: [0.02, 0.4]
  aspect: null  # null is [0.3, 1/0.3]
same_image: true
edit_padding: true
