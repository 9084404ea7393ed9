_target_: densefeed.datamodules.NuScenesLidarsegDataModule
root: null
val_split: null
split_seed: 0
exclude: null
version: null  # the folder of tables; null is v1.0-trainval, or else v1.0-mini
sweeps: 1  # the scans in a cloud, counting the key frame's
x_axis: right  # as the sensor and the devkit have it; or forward, as KITTI does
