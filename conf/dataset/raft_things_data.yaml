defaults:
  - flying_things3d
  - _self_

pass_name: both
direction: both
