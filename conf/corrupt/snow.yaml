_option_: {name: snow}
_target_: densefeed.transforms.Corruption
name: snow
severity: 3
