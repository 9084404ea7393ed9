# @package _global_
defaults: [/config]
