_option_: {name: spatter}
_target_: densefeed.transforms.Corruption
name: spatter
severity: 3
