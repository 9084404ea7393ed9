# mmsegmentation's crop, which avoids windows that one class fills.
_option_: {name: balanced, tasks: [segmentation]}
_target_: densefeed.transforms.RandomCrop
size: ${..recipe.crop_size}  # [height,width]; null suits the dataset
max_class_share: 0.75
