_option_: {name: speckle_noise}
_target_: densefeed.transforms.Corruption
name: speckle_noise
severity: 3
