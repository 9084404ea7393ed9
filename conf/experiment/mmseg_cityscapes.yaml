# @package _global_
defaults: [/mmseg_cityscapes]
