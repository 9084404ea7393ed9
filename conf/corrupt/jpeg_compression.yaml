_option_: {name: jpeg_compression}
_target_: densefeed.transforms.Corruption
name: jpeg_compression
severity: 3
