# Cityscapes as DAFormer reads it: scaled to half its size.
defaults:
  - cityscapes
  - _self_

scale: {size: [512, 1024]}
