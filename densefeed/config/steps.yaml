# The steps that `aug.NAME.p=...` switches on under any option, in the order in which they run.
# A setting that is not here has its class's default. Each has a row in docs/augmentation.md or
# docs/lidar.md.

# Images: geometry.
hflip: {_target_: densefeed.transforms.HorizontalFlip}
vflip: {_target_: densefeed.transforms.VerticalFlip}
rot90: {_target_: densefeed.transforms.RandomQuarterTurn}
shift: {_target_: densefeed.transforms.RandomShift}
zoom:
  _target_: densefeed.transforms.RandomZoom
  max_change: {flow: 0.05, segmentation: 0.25}
rotate: {_target_: densefeed.transforms.RandomRotation}
shear: {_target_: densefeed.transforms.RandomShear}
perspective: {_target_: densefeed.transforms.RandomPerspective}
elastic: {_target_: densefeed.transforms.RandomElastic}
grid: {_target_: densefeed.transforms.RandomGridDistortion}

# Images: geometry and pixels together.
policy: {_target_: densefeed.transforms.RandAugment}

# Images: mixing.
cutmix: {_target_: densefeed.transforms.CutMix}
classmix: {_target_: densefeed.transforms.ClassMix}

# Images: pixels.
color: {_target_: densefeed.transforms.ColorJitter}
gray: {_target_: densefeed.transforms.RandomGray}
gamma: {_target_: densefeed.transforms.RandomGamma}
autocontrast: {_target_: densefeed.transforms.RandomAutocontrast}
equalize: {_target_: densefeed.transforms.RandomEqualize}
posterize: {_target_: densefeed.transforms.RandomPosterize}
solarize: {_target_: densefeed.transforms.RandomSolarize}
sharpen: {_target_: densefeed.transforms.RandomSharpness}
blur: {_target_: densefeed.transforms.RandomBlur}
noise: {_target_: densefeed.transforms.RandomNoise}
jpeg: {_target_: densefeed.transforms.RandomJpeg}
one_of:
  _target_: densefeed.transforms.OneOf
  steps: [blur, noise, jpeg]
erase: {_target_: densefeed.transforms.RandomErase}
limit: {_target_: densefeed.transforms.LimitFlow}

# LiDAR: objects, and then the whole scene.
drop:
  _target_: densefeed.transforms.lidar.DropBoxes
  difficulty: [-1]
paste: {_target_: densefeed.transforms.lidar.PasteObjects}
objects: {_target_: densefeed.transforms.lidar.RandomObjectMotion}
flip_y: {_target_: densefeed.transforms.lidar.RandomSceneFlip, axis: y}
flip_x: {_target_: densefeed.transforms.lidar.RandomSceneFlip, axis: x}
turn: {_target_: densefeed.transforms.lidar.RandomSceneRotation}
rescale: {_target_: densefeed.transforms.lidar.RandomSceneScale}
translate: {_target_: densefeed.transforms.lidar.RandomSceneShift}

# LiDAR: mixing, and then single points.
polarmix: {_target_: densefeed.transforms.lidar.PolarMix}
lasermix: {_target_: densefeed.transforms.lidar.LaserMix}
dropout: {_target_: densefeed.transforms.lidar.DropPoints}
jitter: {_target_: densefeed.transforms.lidar.JitterPoints}

# LiDAR: last.
range: {_target_: densefeed.transforms.lidar.RangeFilter}
shuffle: {_target_: densefeed.transforms.lidar.ShufflePoints}
