# @package _global_
defaults: [/mmseg_ade20k]
