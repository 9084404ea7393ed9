# Every GPU of each node, or two processes where there is none.
defaults:
  - default
  - _self_

devices: all
