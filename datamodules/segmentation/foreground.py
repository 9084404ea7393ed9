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
    return dataclasses.replace(crop, classes=[_number(given, names) for given in crop.classes])


def _number(given: str | int, names: list[str]) -> int:
    # Classes without names are named after their values in the masks, such as 255.
    by_name = names.index(str(given)) if str(given) in names else None
    if isinstance(given, int) and given in range(len(names)):
        if by_name not in (None, given):
            raise ConfigError(
                f"crop.classes has {given}, which is both the name of class {by_name} and the"
                f" number of class {names[given]}. Give the class's name in quotes, as in"
                f" \"crop.classes=['{given}']\"."
            )
        return given
    if by_name is None:
        raise ConfigError(
            f"crop.classes has {given}, which is neither a class nor a number from 0 to"
            f" {len(names) - 1}. {suggest(str(given), names)}"
        )
    return by_name
