_option_: {name: zoom_blur}
_target_: densefeed.transforms.Corruption
name: zoom_blur
severity: 3
