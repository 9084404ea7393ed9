_option_: {name: black, tasks: [flow, segmentation]}
_target_: densefeed.transforms.Pad
fill: black
multiple: ${..recipe.pad_multiple}
align: end  # or center, or bottom
