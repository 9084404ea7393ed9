# @package _global_
defaults: [/torchvision_voc]
