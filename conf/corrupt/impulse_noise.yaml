_option_: {name: impulse_noise}
_target_: densefeed.transforms.Corruption
name: impulse_noise
severity: 3
