# @package _global_
defaults: [/raft_sintel]
