_option_: {name: uint8, tasks: [flow, segmentation]}
_value_: uint8
