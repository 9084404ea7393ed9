# PointPillars for cars, as SECOND's xyres_16 has it.
defaults:
  - config
  - _self_
  - override dataset: kitti_object
  - override aug: pointpillars
  - override voxels: pointpillars_car
  - override targets: pointpillars_car

global_batch_size: 2
recipe:
  classes: [Car]
