# @package _global_
defaults: [/light_curtain]
