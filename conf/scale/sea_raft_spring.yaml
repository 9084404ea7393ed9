# It zooms every sample, or one in five would stay at twice the size of the rest.
defaults: [sea_raft, _self_]
_option_: {name: sea_raft_spring}
p: 1.0
