# A flat curtain, 30 m ahead.
defaults:
  - optimized
  - _self_

_option_: {name: fixed, tasks: [lidar]}
lc_policy: FixedParallel30
