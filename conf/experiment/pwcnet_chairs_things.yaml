# @package _global_
defaults: [/pwcnet_chairs_things]
