# Each curtain covers as much of the model's uncertainty as the mirror allows.
_option_: {name: optimized, tasks: [lidar]}
_target_: densefeed.transforms.lidar.curtain.LightCurtain
lc_policy: DPOptimizedPolicy
lc_horizon: 3
init_lidar_num_beams: 1
sparsify_return:  # or false, to keep every pixel of a curtain
  _target_: densefeed.transforms.lidar.curtain.SparsifyReturn
  max_height: 2.0
  pos_intensity_thresh: 50
  neg_subsampling_rate: 0.0
use_cache: null   # null is in evaluation only
contiguous: null  # likewise
device:  # metres and degrees
  _target_: densefeed.transforms.lidar.curtain.CurtainDevice
  baseline: 3.0
  max_turn: 0.21
  laser_fov: 80.0
  half_divergence: 0.055
