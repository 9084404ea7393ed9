"""Geometric steps that are not affine. All frames of a sample get the same warp."""

from dataclasses import dataclass
from typing import Annotated

import cv2
import numpy as np
from numpy.random import Generator

from densefeed.samples import Array
from densefeed.settings import Expect, Fraction, NonNegative
from densefeed.transforms.kernels.points import mix_rows
from densefeed.transforms.step import Params
from densefeed.transforms.view import ImageStep, View
from densefeed.transforms.warps import Field, Homography


@dataclass
class RandomPerspective(ImageStep):
    """Moves each corner on its own, as a tilted camera would. Straight lines stay straight.

    Attributes:
        max_share: The longest move along x and along y, as a share of that side.
    """

    max_share: Annotated[float, Expect("a number from 0 to 0.2", lambda x: 0 <= x <= 0.2)] = 0.1

    def draw(self, target: View, rng: Generator) -> Params:
        moves = rng.uniform(-self.max_share, self.max_share, (4, 2)) * target.size[::-1]
        return {"moves": moves.tolist()}  # (x, y) in pixels, clockwise from the top left corner

    def apply(self, target: View, params: Params) -> None:
        corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * target.size[::-1] - 0.5
        moved = corners + params["moves"]
        matrix = cv2.getPerspectiveTransform(corners.astype(np.float32), moved.astype(np.float32))
        target.add_stage(Homography(np.linalg.inv(matrix)))


@dataclass
class RandomElastic(ImageStep):
    """U-Net's deformation: random vectors on a coarse grid, with bicubic interpolation between.

    Attributes:
        pixels: The standard deviation of the vectors' components. The image begins to fold when
            this exceeds about a sixth of `spacing`.
        spacing: The distance between the vectors, in pixels of the output. It is rounded so that
            a whole number of vectors, at least two, fits each side.
    """

    pixels: NonNegative = 5.0
    spacing: Annotated[int, Expect("a whole number, 2 or more", lambda n: n >= 2)] = 64

    def draw(self, target: View, rng: Generator) -> Params:
        return {"seed": int(rng.integers(1 << 32))}

    def apply(self, target: View, params: Params) -> None:
        counts = [max(round(side / self.spacing), 2) for side in target.size]
        coarse = np.random.default_rng(params["seed"]).normal(0, self.pixels, (2, *counts))
        displacement = np.empty((2, *target.size), np.float32)
        # Resizing the coarse grid in one call would take ten times as long.
        down = _stretched(np.eye(counts[0]), (target.size[0], counts[0]))
        for vectors, out in zip(coarse, displacement, strict=True):
            mix_rows(down, _stretched(vectors, (counts[0], target.size[1])), out)
        target.add_stage(Field(displacement, target.size))


def _stretched(values: Array, size: tuple[int, int]) -> Array:
    return cv2.resize(values.astype(np.float32), size[::-1], interpolation=cv2.INTER_CUBIC)


@dataclass
class RandomGridDistortion(ImageStep):
    """Stretches each row and column of a grid over the image. The image's edges do not move.

    Attributes:
        cells: The number of cells along each side.
        max_change: Each stretch is uniform in 1 +/- this, before all are scaled to fit the side.
    """

    cells: Annotated[int, Expect("a whole number from 2 to 1024", lambda n: 2 <= n <= 1024)] = 5
    max_change: Fraction = 0.3

    def draw(self, target: View, rng: Generator) -> Params:
        x, y = rng.uniform(1 - self.max_change, 1 + self.max_change, (2, self.cells)).tolist()
        return {"x": x, "y": y}

    def apply(self, target: View, params: Params) -> None:
        def along(stretches: list[float], side: int) -> Array:
            lines = np.cumsum([0, *stretches]) * (side - 1) / sum(stretches)
            pixels = np.arange(side)
            return np.interp(pixels, lines, np.linspace(0, side - 1, len(lines))) - pixels

        height, width = target.size
        displacement = np.empty((2, height, width), np.float32)
        displacement[0] = along(params["x"], width).astype(np.float32)
        displacement[1] = along(params["y"], height).astype(np.float32)[:, None]
        target.add_stage(Field(displacement, target.size))
