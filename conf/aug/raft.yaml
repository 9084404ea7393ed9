_option_: {name: raft, tasks: [flow]}
hflip:
  _target_: densefeed.transforms.HorizontalFlip
  p: ${...recipe.hflip_p}
vflip:
  _target_: densefeed.transforms.VerticalFlip
  p: {sparse: 0.0, default: 0.1}
color:
  _target_: densefeed.transforms.ColorJitter
  p: 1.0
  brightness: {sparse: 0.3, default: 0.4}
  contrast: {sparse: 0.3, default: 0.4}
  saturation: {sparse: 0.3, default: 0.4}
  hue: {sparse: 0.09554140127388534, default: 0.1592356687898089}  # 0.3/3.14 and 0.5/3.14
  asymmetric_p: {sparse: 0.0, default: 0.2}
erase:
  _target_: densefeed.transforms.RandomErase
  p: 0.5
  count: [1, 2]
  side: [50, 99]
limit:
  _target_: densefeed.transforms.LimitFlow
  p: 1.0
  pixels: 1000
