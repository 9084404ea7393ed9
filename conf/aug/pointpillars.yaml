defaults:
  - second
  - _self_

_option_: {name: pointpillars, tasks: [lidar]}
paste:
  clear: false
objects:
  std: [0.25, 0.25, 0.25]
  degrees: 9
translate:
  p: 1.0
