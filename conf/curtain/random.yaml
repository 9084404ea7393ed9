# Flat curtains, each at a random depth.
defaults:
  - optimized
  - _self_

_option_: {name: random, tasks: [lidar]}
lc_policy: RandomParallel
