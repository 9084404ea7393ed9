_option_: {name: raft, tasks: [flow]}
_target_: densefeed.transforms.Pad
fill: edge
multiple: 8
align: {sparse: bottom, default: center}
