# RAFT's crop, which on sparse flow favours the bottom and the sides.
_option_: {name: raft, tasks: [flow]}
_target_: densefeed.transforms.RandomCrop
size: ${..recipe.crop_size}  # [height,width]; null suits the dataset
margin_bottom: {sparse: 20, default: 0}
margin_sides: {sparse: 50, default: 0}
last_offset: false
fill: 0  # SEA-RAFT pads a frame that is smaller than the crop with black
