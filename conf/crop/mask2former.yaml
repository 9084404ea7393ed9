# Mask2Former's crop, which pads a smaller image with grey.
defaults: [random, _self_]
_option_: {name: mask2former}
fill: 128
