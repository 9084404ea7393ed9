# torchvision's RAFT.
_target_: densefeed.models.raft.Raft
lr: null
arch: large     # or small
weights: null   # or torchvision's by name, such as C_T_V2
iterations: 12
gamma: 0.8
