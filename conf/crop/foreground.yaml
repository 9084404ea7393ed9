# A random crop that often contains a labelled object, for small lesions and cracks.
_option_: {name: foreground, tasks: [segmentation]}
_target_: densefeed.transforms.ForegroundCrop
size: ${..recipe.crop_size}  # [height,width]; null suits the dataset
foreground_p: 0.5
classes: null  # the objects' names or numbers; null is every class but the background
