# @package _global_
defaults: [/second_car]
