# @package _global_
defaults: [/second_all]
