# @package _global_
defaults: [/mask2former_ade20k]
