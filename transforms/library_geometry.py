"""Reads the geometry of an albumentations transform, so that a plan can carry it out."""

import copy
import functools
import random
import re
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from densefeed.samples import Array, read_only

_GEOMETRIC_MODULES = re.compile(r"albumentations\.augmentations\.(geometric|crops)\b")
_NOT_A_MOVE = re.compile(r"Morphological|BBox")
_NEUTRAL_SETTINGS = {"fill": 0, "interpolation": cv2.INTER_LINEAR, "area_for_downscale": None}
# Coordinates are divided by this, because the library clips float images to the range 0 to 1.
_LONGEST_SIDE = 1 << 20
_STEPS_PER_PIXEL = 256


def is_geometric(transform: object) -> bool:
    """Whether it is one of albumentations' own transforms that only move pixels."""
    kind = type(transform)
    return bool(_GEOMETRIC_MODULES.match(kind.__module__)) and not _NOT_A_MOVE.search(kind.__name__)


def displacement_of(transform: Any, size: tuple[int, int], mask: Array | None) -> Array:
    """Return the field for `View.warp`, by running the transform on an image of coordinates.

    The transform must be a seeded copy, because its settings are changed.
    """
    for name, value in _NEUTRAL_SETTINGS.items():
        if hasattr(transform, name):
            setattr(transform, name, value)
    targets = {} if mask is None else {"mask": mask}
    xs, ys, weights = cv2.split(transform(image=_coordinates(size), **targets)["image"])
    # The weight is the share of a pixel that comes from the image, and not from the fill.
    scale = _LONGEST_SIDE * _STEPS_PER_PIXEL / np.where(weights >= 0.5, weights, np.float32(np.nan))
    # Rounding keeps flips and crops exact.
    field: Array = np.rint(np.stack([xs * scale, ys * scale])) / _STEPS_PER_PIXEL
    field[0] -= np.arange(field.shape[2], dtype=np.float32)
    field[1] -= np.arange(field.shape[1], dtype=np.float32)[:, None]
    return np.moveaxis(field, 0, 2)


@functools.lru_cache(2)
def _coordinates(size: tuple[int, int]) -> Array:
    y, x = np.indices(size, np.float32) / _LONGEST_SIDE
    return read_only(cv2.merge([x, y, np.ones_like(x)]))


def chosen_members(container: Any, chances: Sequence[float], rng: np.random.Generator) -> list[int]:
    """Let a container such as `Compose` or `OneOf` choose which members run, and in which order.

    `chances` gives each member's probability. The members themselves are not called.
    """
    chosen = []

    def stand_in(number: int, force_apply: bool = False, **data: Any) -> Any:
        if force_apply or rng.random() < chances[number]:
            chosen.append(number)
        return data

    own = copy.copy(container)
    own.transforms = [functools.partial(stand_in, number) for number in range(len(chances))]
    own.set_random_state(rng, random.Random(int(rng.integers(1 << 62))))
    own(image=np.zeros((1, 1, 3), np.uint8))
    return chosen
