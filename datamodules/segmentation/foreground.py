"""Looks up the classes that `crop=foreground` counts as objects."""

import dataclasses

from densefeed.datamodules.segmentation.datasets.exports.base import means_background
from densefeed.errors import ConfigError, suggest
from densefeed.transforms.crop import ForegroundCrop


def with_class_numbers(crop: ForegroundCrop, names: list[str]) -> ForegroundCrop:
    """A copy of `crop` whose `classes` are numbers. `names` are the dataset's classes."""
    if crop.classes is None:
        backgrounds = [n for n, name in enumerate(names) if means_background(name)] or [0]
        objects = [number for number in range(len(names)) if number not in backgrounds]
        return dataclasses.replace(crop, classes=objects or None)
    for given in crop.classes:
        if given not in names and given not in range(len(names)):
            raise ConfigError(
                f"crop.classes has {given}, which is neither a class nor a number from 0 to"
                f" {len(names) - 1}. {suggest(str(given), names)}"
            )
    numbers = [names.index(given) if isinstance(given, str) else given for given in crop.classes]
    return dataclasses.replace(crop, classes=numbers)
