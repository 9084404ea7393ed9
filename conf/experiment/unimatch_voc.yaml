# @package _global_
defaults: [/unimatch_voc]
