# tfoptflow's heavy preset, whose shift and zoom pad the crop.
defaults:
  - heavy
  - _self_

_option_: {name: tfoptflow, tasks: [flow]}
shift:
  beyond_crop: false
zoom:
  beyond_crop: false
