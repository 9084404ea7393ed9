"""Augmentation steps for images. The steps for LiDAR are in `transforms.lidar`."""

from densefeed.transforms.affine import Affine
from densefeed.transforms.choice import OneOf
from densefeed.transforms.color import ColorJitter, PhotometricDistortion, RandomErase
from densefeed.transforms.corruption import Corruption
from densefeed.transforms.crop import CenterCrop, ForegroundCrop, RandomCrop
from densefeed.transforms.degrade import (
    RandomBlur,
    RandomGamma,
    RandomGray,
    RandomJpeg,
    RandomNoise,
)
from densefeed.transforms.distortion import RandomElastic, RandomGridDistortion, RandomPerspective
from densefeed.transforms.geometry import (
    HorizontalFlip,
    LimitFlow,
    RandomQuarterTurn,
    RandomRotation,
    RandomShear,
    RandomShift,
    RandomZoom,
    VerticalFlip,
)
from densefeed.transforms.libraries import LibraryTransform
from densefeed.transforms.mixing import ClassMix, CutMix
from densefeed.transforms.normalize import Normalize
from densefeed.transforms.pad import Pad
from densefeed.transforms.pixels import EditPixels
from densefeed.transforms.policy import RandAugment, TrivialAugment
from densefeed.transforms.scale import (
    ChosenShortSide,
    FitCanvas,
    LargeScaleJitter,
    PaddedScale,
    RandomFit,
    RandomLongSide,
    RandomScale,
    RandomShortSide,
    Resize,
)
from densefeed.transforms.step import Step
from densefeed.transforms.strong import StrongViews
from densefeed.transforms.tones import (
    RandomAutocontrast,
    RandomEqualize,
    RandomPosterize,
    RandomSharpness,
    RandomSolarize,
)
from densefeed.transforms.view import Bake, ImageStep, View

__all__ = [
    "Affine",
    "Bake",
    "CenterCrop",
    "ChosenShortSide",
    "ClassMix",
    "ColorJitter",
    "Corruption",
    "CutMix",
    "EditPixels",
    "FitCanvas",
    "ForegroundCrop",
    "HorizontalFlip",
    "ImageStep",
    "LargeScaleJitter",
    "LibraryTransform",
    "LimitFlow",
    "Normalize",
    "OneOf",
    "Pad",
    "PaddedScale",
    "PhotometricDistortion",
    "RandAugment",
    "RandomAutocontrast",
    "RandomBlur",
    "RandomCrop",
    "RandomElastic",
    "RandomEqualize",
    "RandomErase",
    "RandomFit",
    "RandomGamma",
    "RandomGray",
    "RandomGridDistortion",
    "RandomJpeg",
    "RandomLongSide",
    "RandomNoise",
    "RandomPerspective",
    "RandomPosterize",
    "RandomQuarterTurn",
    "RandomRotation",
    "RandomScale",
    "RandomSharpness",
    "RandomShear",
    "RandomShift",
    "RandomShortSide",
    "RandomSolarize",
    "RandomZoom",
    "Resize",
    "Step",
    "StrongViews",
    "TrivialAugment",
    "VerticalFlip",
    "View",
]
