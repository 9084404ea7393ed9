# TrivialAugment with its wide ranges. It has no strength to tune.
_option_: {name: trivial, tasks: [flow, segmentation]}
policy:
  _target_: densefeed.transforms.TrivialAugment
  p: 1.0
