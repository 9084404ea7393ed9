_option_: {name: elastic_transform}
_target_: densefeed.transforms.Corruption
name: elastic_transform
severity: 3
