"""Steps that paste part of another training sample into this one, with its labels."""

import math
from dataclasses import dataclass
from typing import Annotated, ClassVar

import cv2
import numpy as np
from numpy.random import Generator

from densefeed.samples import IGNORE, Array
from densefeed.settings import Expect, Probability, Range
from densefeed.transforms.scale import PositiveRange
from densefeed.transforms.step import Params
from densefeed.transforms.view import ImageStep, View

ShareRange = Annotated[
    Range, Expect("[low,high] with 0 <= low <= high <= 1", lambda r: r[0] >= 0 and r[1] <= 1)
]

_BOX_TRIES = 100


@dataclass
class CutMix(ImageStep):
    """Pastes a box from the same position in a partner sample. The defaults are UniMatch's.

    Attributes:
        area: The box's share of the view is uniform in this range.
        aspect: The range of the box's height over its width, each as a share of the view's.
    """

    area: ShareRange = (0.02, 0.4)
    aspect: PositiveRange = (0.3, 1 / 0.3)

    tasks: ClassVar[tuple[str, ...]] = ("segmentation",)

    def draw(self, target: View, rng: Generator) -> Params:
        partner = target.partner(rng)
        return {"box": self.draw_box(target.size, rng), "partner": partner}

    def draw_box(self, size: tuple[int, int], rng: Generator) -> tuple[int, int, int, int]:
        """Return top, left, height and width. Shape and position are redrawn until the box fits."""
        area = rng.uniform(*self.area)
        (rows, columns), (low, high) = size, self.aspect
        for _ in range(_BOX_TRIES):
            shape, y, x = rng.random(3).tolist()
            aspect = low + (high - low) * shape
            height = int(rows * math.sqrt(area * aspect))
            width = int(columns * math.sqrt(area / aspect))
            if int(y * rows) + height <= rows and int(x * columns) + width <= columns:
                return int(y * rows), int(x * columns), height, width
        # A large box seldom fits by chance: keep its area, in the nearest shape that does fit.
        aspect = min(max(aspect, area), 1 / area)
        height = min(int(rows * math.sqrt(area * aspect)), rows)
        width = min(int(columns * math.sqrt(area / aspect)), columns)
        return int(y * (rows - height + 1)), int(x * (columns - width + 1)), height, width

    def apply(self, target: View, params: Params) -> None:
        top, left, height, width = params["box"]
        box = np.zeros(target.size, bool)
        box[top : top + height, left : left + width] = True
        target.paste(params["partner"], box)


@dataclass
class ClassMix(ImageStep):
    """Pastes the pixels of some of the classes that a partner's label shows.

    Attributes:
        share: The share of the partner's classes to paste, rounded down. Ignored pixels are
            never pasted.
    """

    share: Probability = 0.5

    tasks: ClassVar[tuple[str, ...]] = ("segmentation",)

    def draw(self, target: View, rng: Generator) -> Params:
        partner = target.partner(rng)
        label = _label(partner, target.size)
        ignore = np.iinfo(label.dtype).max
        counts = cv2.calcHist([label], [0], None, [ignore], [0, ignore])
        present = rng.permutation(np.flatnonzero(counts))
        count = int(self.share * len(present) + 1e-9)
        return {"classes": sorted(present[:count].tolist()), "partner": partner}

    def apply(self, target: View, params: Params) -> None:
        if params["classes"]:
            label = _label(params["partner"], target.size)
            chosen = np.zeros(np.iinfo(label.dtype).max + 1, np.uint8)
            chosen[params["classes"]] = 1
            where = cv2.LUT(label, chosen) if label.dtype == np.uint8 else chosen.take(label)
            target.paste(params["partner"], where.view(bool))


def _label(view: View, size: tuple[int, int]) -> Array:
    if "label" not in view.sample.maps():
        return np.full(size, IGNORE, np.uint8)
    return view.part(size).render_map("label")
