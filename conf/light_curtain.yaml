# Light curtains (Ancha et al., ECCV 2020): SECOND's car.fhd, unaugmented, on one beam and three curtains.
defaults:
  - config
  - _self_
  - override dataset: synthetic_lidar
  - override curtain: optimized
  - override voxels: second_car
  - override targets: second_car

global_batch_size: 8
