defaults:
  - conf@data: config  # densefeed's settings; or an experiment, such as raft_chairs
  - aug: basic  # this app's own group, which does not clash with densefeed's
  - _self_

hydra:
  searchpath: [pkg://densefeed]

data:
  batch_size: 4

epochs: 1
