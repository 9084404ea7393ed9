# For flow, RAFT's zoom.
_option_: {name: random, tasks: [flow, segmentation], ignores: [size]}
_target_: densefeed.transforms.RandomScale
p: {flow: 0.8, default: 1.0}
min_log2: ${..recipe.min_log2}  # null is -0.1
max_log2: ${..recipe.max_log2}  # null is 1.0
stretch_p: {sparse: 0.0, flow: 0.8, default: 0.0}
stretch_log2: 0.2
crop_margin: {sparse: 1, flow: 8, default: 0}
size: null  # ignored, so that this option can join a sweep over scale.size
