_option_: {name: brightness}
_target_: densefeed.transforms.Corruption
name: brightness
severity: 3
