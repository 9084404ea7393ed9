_option_: {name: fcn, tasks: [flow, segmentation]}
_target_: densefeed.transforms.FitCanvas
size: [512, 512]
jitter: 0.1
