# PointPillars for pedestrians and cyclists, as SECOND's xyres_16 has it.
defaults:
  - config
  - _self_
  - override dataset: kitti_object
  - override aug: pointpillars
  - override voxels: pointpillars_ped_cycle
  - override targets: pointpillars_ped_cycle

global_batch_size: 1
recipe:
  classes: [Cyclist, Pedestrian]
  paste_up_to: {Cyclist: 8}
