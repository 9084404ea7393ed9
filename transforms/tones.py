"""The pixel operations of RandAugment and TrivialAugment, as torchvision defines them.

They change the output window, and neither read nor change its padding.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, ClassVar

import cv2
import numpy as np
from numpy.random import Generator

from densefeed.samples import Array
from densefeed.settings import Expect
from densefeed.transforms import bands
from densefeed.transforms.degrade import Levels
from densefeed.transforms.kernels.tones import count_levels, look_up
from densefeed.transforms.pixels import unpadded_frames
from densefeed.transforms.step import Params
from densefeed.transforms.view import ImageStep, View

Bits = Annotated[
    tuple[int, int], Expect("[low,high], whole and from 1 to 8", lambda r: 1 <= r[0] <= r[1] <= 8)
]
Factors = Annotated[
    tuple[float, float], Expect("[low,high] from 0 to 100", lambda r: 0 <= r[0] <= r[1] <= 100)
]

_LEVELS = np.arange(256, dtype=np.uint8)
_SMOOTHING = np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]], np.float32) / 13


def _map_levels(step: ImageStep, view: View, table: Array | Callable[[Array], Array]) -> None:
    """Add an edit that looks each level up in `table`, uint8 [256].

    `table` may also be a function that makes a channel's table from its histogram. The histogram
    covers all frames, so that a point of the scene has the same colour in each.
    """

    def edit(frames: Array, spans: Array) -> None:
        tables = map(table, count_levels(frames, spans)) if callable(table) else [table] * 3
        for channel, levels in enumerate(tables):
            for frame in frames:
                look_up(frame[channel], levels)

    if bands.has_colors(step, view.sample, type(step).__name__):
        view.edits.append(edit)


@dataclass
class RandomPosterize(ImageStep):
    """Keeps only the highest bits of each value. Their number is uniform within `bits`."""

    bits: Bits = (4, 7)

    needs_rgb8: ClassVar[bool] = True

    def draw(self, target: View, rng: Generator) -> Params:
        return {"bits": int(rng.integers(*self.bits, endpoint=True))}

    def apply(self, target: View, params: Params) -> None:
        dropped = 8 - params["bits"]
        _map_levels(self, target, _LEVELS >> dropped << dropped)


@dataclass
class RandomSolarize(ImageStep):
    """Inverts each value at or above a level, which is drawn uniformly from `threshold`."""

    threshold: Levels = (128.0, 255.0)

    needs_rgb8: ClassVar[bool] = True

    def draw(self, target: View, rng: Generator) -> Params:
        return {"threshold": rng.uniform(*self.threshold)}

    def apply(self, target: View, params: Params) -> None:
        _map_levels(self, target, np.where(params["threshold"] <= _LEVELS, 255 - _LEVELS, _LEVELS))


@dataclass
class RandomAutocontrast(ImageStep):
    """Stretches each channel to run from 0 to 255. All frames get the same stretch."""

    needs_rgb8: ClassVar[bool] = True

    def apply(self, target: View, params: Params) -> None:
        _map_levels(self, target, _stretching)


def _stretching(counts: Array) -> Array:
    used = np.flatnonzero(counts)
    if len(used) < 2:
        return _LEVELS
    table: Array = (np.arange(256) - used[0]) * 255 // (used[-1] - used[0])
    return table.clip(0, 255).astype(np.uint8)


@dataclass
class RandomEqualize(ImageStep):
    """Flattens each channel's histogram, which is taken over all frames."""

    needs_rgb8: ClassVar[bool] = True

    def apply(self, target: View, params: Params) -> None:
        _map_levels(self, target, _equalizing)


def _equalizing(counts: Array) -> Array:
    pixels_per_level = counts[counts > 0][:-1].sum() // 255
    if not pixels_per_level:
        return _LEVELS
    darker = np.cumsum(counts) - counts
    table: Array = (darker + pixels_per_level // 2) // pixels_per_level
    return table.clip(0, 255).astype(np.uint8)


@dataclass
class RandomSharpness(ImageStep):
    """Scales the image's difference from a smoothed copy. The outermost pixels stay as they are.

    Attributes:
        factor: The range that the factor is drawn from. Below 1 smooths, and above 1 sharpens.
    """

    factor: Factors = (1.0, 3.0)

    def draw(self, target: View, rng: Generator) -> Params:
        return {"factor": rng.uniform(*self.factor)}

    def apply(self, target: View, params: Params) -> None:
        factor = params["factor"]

        def sharpen(frames: Array, spans: Array) -> None:
            for image in unpadded_frames(frames, spans):
                for plane in image:
                    smooth = cv2.filter2D(plane, -1, _SMOOTHING)
                    blend = cv2.addWeighted(plane, factor, smooth, 1 - factor, 0)
                    plane[1:-1, 1:-1] = blend[1:-1, 1:-1]

        target.edits.append(sharpen)
