# RAFT's zoom, after an image that is smaller than the crop has been padded.
defaults: [random, _self_]
_option_: {name: sea_raft, tasks: [flow]}
_target_: densefeed.transforms.PaddedScale
