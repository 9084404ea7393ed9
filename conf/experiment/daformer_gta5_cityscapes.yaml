# @package _global_
defaults: [/daformer_gta5_cityscapes]
