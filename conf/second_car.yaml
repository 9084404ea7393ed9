# SECOND's car.fhd.
defaults:
  - config
  - _self_
  - override dataset: kitti_object
  - override aug: second
  - override voxels: second_car
  - override targets: second_car

global_batch_size: 8
recipe:
  classes: [Car]
