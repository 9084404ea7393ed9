# @package _global_
defaults: [/mmseg_voc]
