_option_: {name: center, tasks: [flow, segmentation]}
_target_: densefeed.transforms.CenterCrop
size: ${..recipe.crop_size}  # [height,width]; null suits the dataset
