_option_: {name: contrast}
_target_: densefeed.transforms.Corruption
name: contrast
severity: 3
