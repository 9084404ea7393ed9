# @package _global_
defaults: [/sea_raft_kitti]
