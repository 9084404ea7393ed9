_option_: {name: edge, tasks: [flow, segmentation]}
_target_: densefeed.transforms.Pad
fill: edge
multiple: ${..recipe.pad_multiple}
align: end  # or center, or bottom
