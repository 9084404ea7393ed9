_option_: {name: mmseg, tasks: [flow, segmentation]}
_target_: densefeed.transforms.RandomFit
size: ${..recipe.fit_size}
ratio: [0.5, 2.0]
antialias: false
