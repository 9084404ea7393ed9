# @package _global_
defaults: [/fcn_voc]
