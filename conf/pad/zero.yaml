_option_: {name: zero, tasks: [flow, segmentation]}
_target_: densefeed.transforms.Pad
fill: zero
multiple: ${..recipe.pad_multiple}
align: end  # or center, or bottom
