defaults:
  - second
  - _self_

_option_: {name: openpcdet, tasks: [lidar]}
paste:
  count_present: false
objects:
  p: 0.0
