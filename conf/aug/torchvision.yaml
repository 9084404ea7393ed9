# torchvision's segmentation reference mirrors a picture first, and pads it then.
defaults:
  - basic
  - _self_

_option_: {name: torchvision, tasks: [flow, segmentation]}
hflip:
  before_padding: true
