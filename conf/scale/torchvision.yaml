_option_: {name: torchvision, tasks: [flow, segmentation]}
_target_: densefeed.transforms.RandomShortSide
side: 520
ratio: [0.5, 2.0]
