# OpenPCDet's kitti_models/pointpillar.yaml, on one GPU. It also sets dataset.road_planes=true,
# whose files are not part of KITTI.
defaults:
  - config
  - _self_
  - override dataset: kitti_object
  - override aug: openpcdet
  - override voxels: openpcdet_pointpillars
  - override targets: openpcdet_pointpillars

global_batch_size: 4
recipe:
  classes: [Car, Pedestrian, Cyclist]
