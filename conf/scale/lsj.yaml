# Large-scale jitter. It fits the image inside the crop's size times the ratio.
_option_: {name: lsj, tasks: [flow, segmentation], ignores: [size]}
_target_: densefeed.transforms.LargeScaleJitter
ratio: [0.1, 2.0]
size: null  # ignored, so that this option can join a sweep over scale.size
