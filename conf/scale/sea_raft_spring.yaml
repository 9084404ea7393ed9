# SEA-RAFT's zoom for every sample. The original leaves one sample in five at full size.
defaults: [sea_raft, _self_]
_option_: {name: sea_raft_spring}
p: 1.0
