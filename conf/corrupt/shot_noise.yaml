_option_: {name: shot_noise}
_target_: densefeed.transforms.Corruption
name: shot_noise
severity: 3
