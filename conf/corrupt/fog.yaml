_option_: {name: fog}
_target_: densefeed.transforms.Corruption
name: fog
severity: 3
