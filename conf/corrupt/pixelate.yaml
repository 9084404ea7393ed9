_option_: {name: pixelate}
_target_: densefeed.transforms.Corruption
name: pixelate
severity: 3
