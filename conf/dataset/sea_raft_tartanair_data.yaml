# TartanAir as SEA-RAFT reads it: V1 less its masked pixels, treated as sparse flow.
defaults:
  - tartanair
  - _self_

version: 1
flow_type: noc
sparse: true
