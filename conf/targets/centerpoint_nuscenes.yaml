_option_: {name: centerpoint_nuscenes, tasks: [lidar]}
_target_: densefeed.transforms.lidar.CenterTargets
heads:
  - [car]
  - [truck, construction_vehicle]
  - [bus, trailer]
  - [barrier]
  - [motorcycle, bicycle]
  - [pedestrian, traffic_cone]
stride: 8
overlap: 0.1
min_radius: 2
