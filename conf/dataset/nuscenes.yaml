_target_: densefeed.datamodules.NuScenesDataModule
root: null
val_split: null
split_seed: 0
exclude: null
classes: null  # null follows the targets or the experiment, or else is the ten detection classes
version: null  # the folder of tables; null is v1.0-trainval, or else v1.0-mini
sweeps: 10  # the scans in a cloud, counting the key frame's
x_axis: right  # as the sensor and the devkit have it; or forward, as KITTI does
