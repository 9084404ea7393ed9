# Fits the image inside the size, either way up, and keeps its shape.
_option_: {name: fit, tasks: [flow, segmentation]}
_target_: densefeed.transforms.RandomFit
size: ${..recipe.fit_size}
ratio: [1.0, 1.0]
