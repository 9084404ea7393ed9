# SEA-RAFT's mixture: RAFT's five parts, in other proportions.
defaults:
  - raft_sintel_mix
  - _self_

parts:
  sintel_clean: {repeat: 20}
  sintel_final: {repeat: 20}
  kitti: {repeat: 80}
  hd1k: {repeat: 30}
