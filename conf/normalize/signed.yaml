_option_: {name: signed, tasks: [flow, segmentation]}
_value_: signed
