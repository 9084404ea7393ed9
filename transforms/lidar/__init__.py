"""Steps, voxels and targets for LiDAR. docs/lidar.md describes them."""

from densefeed.transforms.lidar.anchors import Anchor, AnchorTargets
from densefeed.transforms.lidar.centers import CenterTargets
from densefeed.transforms.lidar.mixing import LaserMix, PolarMix
from densefeed.transforms.lidar.objects import DropBoxes, PasteObjects, RandomObjectMotion
from densefeed.transforms.lidar.range_image import RangeImage
from densefeed.transforms.lidar.scene import Scene
from densefeed.transforms.lidar.scene_steps import (
    DropPoints,
    JitterPoints,
    RandomSceneFlip,
    RandomSceneRotation,
    RandomSceneScale,
    RandomSceneShift,
    RangeFilter,
    ShufflePoints,
)
from densefeed.transforms.lidar.voxels import Voxelizer

__all__ = [
    "Anchor",
    "AnchorTargets",
    "CenterTargets",
    "DropBoxes",
    "DropPoints",
    "JitterPoints",
    "LaserMix",
    "PasteObjects",
    "PolarMix",
    "RandomObjectMotion",
    "RandomSceneFlip",
    "RandomSceneRotation",
    "RandomSceneScale",
    "RandomSceneShift",
    "RangeFilter",
    "RangeImage",
    "Scene",
    "ShufflePoints",
    "Voxelizer",
]
