_option_: {name: glass_blur}
_target_: densefeed.transforms.Corruption
name: glass_blur
severity: 3
