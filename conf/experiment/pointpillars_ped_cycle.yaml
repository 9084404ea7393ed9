# @package _global_
defaults: [/pointpillars_ped_cycle]
