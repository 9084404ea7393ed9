_option_: {name: motion_blur}
_target_: densefeed.transforms.Corruption
name: motion_blur
severity: 3
