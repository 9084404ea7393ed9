# Each curtain covers as much of the model's uncertainty as the mirror allows.
_option_: {name: optimized, tasks: [lidar]}
_target_: densefeed.transforms.lidar.curtain.LightCurtain
# The path policies choose among 80 points on each camera column's ray, from 3 m to the far end of
# the model's map. In validation and test, a random policy is seeded by the scene's id alone.
lc_policy: DPOptimizedPolicy
lc_horizon: 3  # curtains per scene
# The first scan. One beam takes a point every 0.4 degrees, from 0.275 to 0.325 m below the sensor.
# n beams spread over 26.9 * n / 64 degrees, with a ray every 0.08 degrees.
init_lidar_num_beams: 1
sparsify_return:  # or false, to keep every pixel of a curtain
  _target_: densefeed.transforms.lidar.curtain.SparsifyReturn
  max_height: 2.0            # metres; higher points are dropped
  pos_intensity_thresh: 50   # pixels at least this bright, out of 255, are kept
  neg_subsampling_rate: 0.0  # the share of the darker pixels that is kept
# Whether a scene's contiguous steps share their curtains. A scene then costs lc_horizon passes of
# the model, and not 1 + 2 + ... + lc_horizon. Curtains are reused only while the weights are unchanged.
use_cache: null   # null is in evaluation only
# Whether a scene's steps follow each other. Otherwise, training shuffles all steps of all scenes.
contiguous: null  # null is in evaluation only
# A mirror steers a vertical sheet of laser light across the columns of a camera that looks along +x.
# A surface at a distance e from a curtain of thickness U gives the intensity 1 - e / U.
device:  # metres and degrees
  _target_: densefeed.transforms.lidar.curtain.CurtainDevice
  baseline: 3.0           # the laser's distance to the right of the camera
  max_turn: 0.21          # the mirror's largest turn between columns; it lags if a policy asks for more
  laser_fov: 80.0         # columns outside the laser's field of view are dark
  half_divergence: 0.055  # the angle by which each face of the sheet spreads
