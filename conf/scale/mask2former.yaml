_option_: {name: mask2former, tasks: [flow, segmentation], ignores: [size]}
_target_: densefeed.transforms.ChosenShortSide
sides: [256, 307, 358, 409, 460, 512, 563, 614, 665, 716, 768, 819, 870, 921, 972, 1024]
side: 512
longest: 2048
size: null  # ignored, so that this option can join a sweep over scale.size
