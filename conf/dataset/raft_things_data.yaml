# FlyingThings3D as RAFT reads it: both passes, in both directions.
defaults:
  - flying_things3d
  - _self_

pass_name: both
direction: both
