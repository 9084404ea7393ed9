_option_: {name: mean, tasks: [flow, segmentation]}
_target_: densefeed.transforms.Normalize
mean: ${..recipe.mean}  # RGB from 0 to 255; null is the training set's
std: [1, 1, 1]
