_option_: {name: random, tasks: [flow, segmentation]}
_target_: densefeed.transforms.RandomCrop
size: ${..recipe.crop_size}  # [height,width]; null suits the dataset
