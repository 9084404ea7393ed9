_option_: {name: imagenet, tasks: [flow, segmentation]}
_value_: imagenet
