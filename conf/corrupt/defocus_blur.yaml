_option_: {name: defocus_blur}
_target_: densefeed.transforms.Corruption
name: defocus_blur
severity: 3
