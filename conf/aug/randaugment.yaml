# RandAugment, with torchvision's operations, ranges and defaults.
_option_: {name: randaugment, tasks: [flow, segmentation]}
policy:
  _target_: densefeed.transforms.RandAugment
  p: 1.0
  n: 2
  magnitude: 9  # from 0 to 30
