# @package _global_
defaults: [/raft_things]
