_option_: {name: gaussian_noise}
_target_: densefeed.transforms.Corruption
name: gaussian_noise
severity: 3
