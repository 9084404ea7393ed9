_option_: {name: frost}
_target_: densefeed.transforms.Corruption
name: frost
severity: 3
