"""Cityscapes' 19 classes, which other driving datasets share."""

from collections.abc import Iterable, Mapping

from densefeed.datamodules.labels.classes import Classes
from densefeed.samples import IGNORE

# By trainId: the labelId that masks store, the name, and the colour.
_CLASSES = [
    (7, "road", (128, 64, 128)),
    (8, "sidewalk", (244, 35, 232)),
    (11, "building", (70, 70, 70)),
    (12, "wall", (102, 102, 156)),
    (13, "fence", (190, 153, 153)),
    (17, "pole", (153, 153, 153)),
    (19, "traffic light", (250, 170, 30)),
    (20, "traffic sign", (220, 220, 0)),
    (21, "vegetation", (107, 142, 35)),
    (22, "terrain", (152, 251, 152)),
    (23, "sky", (70, 130, 180)),
    (24, "person", (220, 20, 60)),
    (25, "rider", (255, 0, 0)),
    (26, "car", (0, 0, 142)),
    (27, "truck", (0, 0, 70)),
    (28, "bus", (0, 60, 100)),
    (31, "train", (0, 80, 100)),
    (32, "motorcycle", (0, 0, 230)),
    (33, "bicycle", (119, 11, 32)),
]

BY_LABEL_ID = {value: name for value, name, _ in _CLASSES}
BY_TRAIN_ID = dict(enumerate(BY_LABEL_ID.values()))


def cityscapes_classes(meanings: Mapping[int, str], stored: Iterable[int] = ()) -> Classes:
    """`meanings` gives the class name of each mask value. Other `stored` values are unlabelled."""
    _, names, colors = zip(*_CLASSES, strict=True)
    scored = {value: names.index(name) for value, name in meanings.items()}
    return Classes(names, dict.fromkeys([*stored, IGNORE], IGNORE) | scored, colors)
