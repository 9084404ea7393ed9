_option_: {name: float255, tasks: [flow, segmentation]}
_value_: float255
