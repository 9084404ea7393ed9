# FlyingChairs with half-resolution FlyingThings3D, as tfoptflow trains on them.
defaults:
  - mix
  - _self_

parts:
  chairs: {dataset: flying_chairs, root: null, repeat: 1}
  things: {dataset: flying_things3d, root: null, edition: half_res, skip_unused: true, val_split: 0.03, repeat: 1}
