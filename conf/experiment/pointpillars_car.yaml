# @package _global_
defaults: [/pointpillars_car]
