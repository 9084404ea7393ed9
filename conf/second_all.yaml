# SECOND's all.fhd.
defaults:
  - config
  - _self_
  - override dataset: kitti_object
  - override aug: second
  - override voxels: second_all
  - override targets: second_all

global_batch_size: 3
recipe:
  classes: [Car, Cyclist, Pedestrian, Van]
  paste_up_to: {Car: 11, Pedestrian: 6, Cyclist: 6, Van: 4}
  paste_min_points: {Car: 5, Pedestrian: 10, Cyclist: 10, Van: 8}
