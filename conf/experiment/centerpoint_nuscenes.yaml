# @package _global_
defaults: [/centerpoint_nuscenes]
