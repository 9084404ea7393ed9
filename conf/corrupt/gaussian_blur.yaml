_option_: {name: gaussian_blur}
_target_: densefeed.transforms.Corruption
name: gaussian_blur
severity: 3
