"""Chooses the colours that pictures give to classes."""

import functools
import itertools

import cv2
import numpy as np

from densefeed.datamodules.labels.classes import Classes, Color, voc_colors
from densefeed.pictures.examples import WHITE
from densefeed.samples import Array

_LEVELS = range(30, 241, 30)


def class_colors(classes: Classes) -> Array:
    """uint8 RGB [classes,3]. The colours of a published dataset and the user's own ones are kept.

    Other classes have PASCAL VOC's colours in saved masks, but several of those look alike.
    """
    palette = classes.palette
    if not (classes.from_settings or list(classes.colors) == voc_colors(len(palette))):
        return palette
    given = set(classes.by_color.values())
    free = [number for number in range(1, len(palette)) if number not in given]  # 0 stays black
    kept = np.delete(palette, free, axis=0).tolist()
    palette[free] = _distinct_colors(len(free), (WHITE, *map(tuple, kept)))
    return palette


@functools.cache
def _distinct_colors(count: int, taken: tuple[Color, ...]) -> Array:
    """uint8 [count,3]. Each is the farthest in CIELAB from all before it (Glasbey et al., 2007)."""
    candidates = np.array(list(itertools.product(_LEVELS, repeat=3)), np.uint8)
    points = _lab(candidates)
    nearest = np.linalg.norm(points[:, None] - _lab(np.array(taken)), axis=2).min(1)
    chosen = []
    for _ in range(min(count, len(candidates))):
        chosen.append(farthest := nearest.argmax())
        nearest = np.minimum(nearest, np.linalg.norm(points - points[farthest], axis=1))
    return np.resize(candidates[chosen], (count, 3))  # a very long list of classes repeats them


def _lab(colors: Array) -> Array:
    lab = cv2.cvtColor(colors[None].astype(np.float32) / 255, cv2.COLOR_RGB2Lab)[0]
    # Plain CIELAB overstates the differences between vivid colours, so lightness counts double.
    return np.asarray(lab * (2, 1, 1))
