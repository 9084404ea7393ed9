# @package _global_
defaults: [/openpcdet_pointpillars]
