# mmsegmentation's test of the Cityscapes models that are trained on 769x769 crops.
defaults: [none, _self_]
window: [769, 769]
stride: [513, 513]
align_corners: true
