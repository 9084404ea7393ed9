_option_: {name: saturate}
_target_: densefeed.transforms.Corruption
name: saturate
severity: 3
