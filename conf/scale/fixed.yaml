_option_: {name: fixed, tasks: [flow, segmentation]}
_target_: densefeed.transforms.Resize
size: null  # [height,width]; null suits the dataset
