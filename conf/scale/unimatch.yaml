_option_: {name: unimatch, tasks: [flow, segmentation], ignores: [size]}
_target_: densefeed.transforms.RandomLongSide
ratio: [0.5, 2.0]
size: null  # ignored, so that this option can join a sweep over scale.size
