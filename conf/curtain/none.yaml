_option_: {name: none, tasks: null}
_target_: null
lc_policy: null  # ignored, as are the rest, so that a sweep can have a baseline
lc_horizon: null
init_lidar_num_beams: null
sparsify_return: {max_height: null, pos_intensity_thresh: null, neg_subsampling_rate: null}
use_cache: null
contiguous: null
device: {baseline: null, max_turn: null, laser_fov: null, half_divergence: null}
