_option_: {name: dataset, tasks: [flow, segmentation]}
_target_: densefeed.transforms.Normalize
mean: null  # one for each band, in stored units; null is the training set's
std: dataset  # or one for each band
