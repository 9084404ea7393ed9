# CenterPoint's VoxelNet with 7.5 cm voxels, on four GPUs.
defaults:
  - config
  - _self_
  - override dataset: nuscenes
  - override aug: centerpoint
  - override voxels: centerpoint_nuscenes
  - override targets: centerpoint_nuscenes

global_batch_size: 16
class_balanced: true
recipe:
  classes: [car, truck, construction_vehicle, bus, trailer, barrier, motorcycle, bicycle, pedestrian, traffic_cone]
  paste_up_to:
    car: 2
    truck: 3
    construction_vehicle: 7
    bus: 4
    trailer: 6
    barrier: 2
    motorcycle: 6
    bicycle: 6
    pedestrian: 2
    traffic_cone: 2
