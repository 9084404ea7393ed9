# RAFT's colour jitter and eraser on a copy of the frames, `images_strong`.
_option_: {name: raft, tasks: [flow]}
_target_: densefeed.transforms.StrongViews
views: 1
steps:
  color:
    _target_: densefeed.transforms.ColorJitter
    p: 1.0
    brightness: 0.4
    contrast: 0.4
    saturation: 0.4
    hue: 0.1592356687898089  # 0.5/3.14
    asymmetric_p: 0.2
  erase:
    _target_: densefeed.transforms.RandomErase
    p: 0.5
    count: [1, 2]
    side: [50, 99]
cutmix: null
edit_padding: false
