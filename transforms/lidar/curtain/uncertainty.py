"""A model's uncertainty in the bird's-eye view, and a prior for use without a model."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import cv2
import numpy as np

from densefeed.samples import Array
from densefeed.transforms.lidar.curtain.depth import Camera

Extent: TypeAlias = tuple[float, float, float, float]
"""A map's lowest x, lowest y, highest x and highest y, in metres."""

_PRIOR_EXTENT, _PRIOR_SHAPE = (0.0, -40.0, 70.4, 40.0), (200, 176)
_UNSEEN, _GLIMPSED, _SURE = 0.05, 0.5, 0.999  # the prior's probabilities of an object
_FULL_WORTH = 40.0  # Cells nearer to the sensor than this many metres are weighted down.


class Uncertainty(NamedTuple):
    """`bits` is the entropy, float32 [Y,X], on a grid over `extent` with y and x ascending."""

    bits: Array
    extent: Extent

    @classmethod
    def of_scores(cls, scores: Array, extent: Extent) -> "Uncertainty":
        """The binary entropy of float32 [K,Y,X] probabilities, averaged over K."""
        yes = scores.clip(1e-5, 1 - 1e-5)
        no = 1 - yes
        return cls(-(yes * np.log2(yes) + no * np.log2(no)).mean(0), extent)

    def centres(self) -> tuple[Array, Array]:
        """x of each column of cells, and y of each row."""
        (near, right, far, left), (rows, columns) = self.extent, self.bits.shape
        xs, ys = ((np.arange(count) + 0.5) / count for count in (columns, rows))
        return near + xs * (far - near), right + ys * (left - right)


def cells_of(x: Array, y: Array, shape: tuple[int, ...], extent: Extent) -> Array:
    """The flat index of each position's cell, or the number of cells if it is off the map."""
    near, right, far, left = extent
    row, column = (y - right) / (left - right) * shape[0], (x - near) / (far - near) * shape[1]
    within = (row >= 0) & (row < shape[0]) & (column >= 0) & (column < shape[1])
    cells = np.where(within, np.floor(row) * shape[1] + np.floor(column), shape[0] * shape[1])
    return cells.astype(np.intp)


def prior(cloud: Array, curtains: Sequence[Array], camera: Camera) -> Uncertainty:
    """An uncertainty map with a small, uniform chance of an object wherever nothing was seen.

    Near a point of `cloud` [N,4] the chance is one half, until one of the `curtains` has covered
    that position.
    """

    def around(x: Array, y: Array) -> Array:
        marks = np.zeros(_PRIOR_SHAPE[0] * _PRIOR_SHAPE[1] + 1, np.uint8)
        marks[cells_of(x, y, _PRIOR_SHAPE, _PRIOR_EXTENT)] = 1
        return cv2.dilate(marks[:-1].reshape(_PRIOR_SHAPE), np.ones((3, 3), np.uint8)) > 0

    bright = cloud[cloud[:, 3] > 0]
    near_a_point = around(bright[:, 0], bright[:, 1])
    scores = np.where(near_a_point, _GLIMPSED, _UNSEEN).astype(np.float32)
    for curtain in curtains:
        covered = around(curtain, -curtain * camera.rightward)
        scores[covered] = np.where(near_a_point[covered], _SURE, 1 - _SURE)
    entropy = Uncertainty.of_scores(scores[None], _PRIOR_EXTENT)
    # The planner counts a cell once for each ray through it, and rays are denser near the sensor.
    xs, ys = entropy.centres()
    worth = np.minimum(np.hypot(xs, ys[:, None]) / _FULL_WORTH, 1).astype(np.float32)
    return entropy._replace(bits=entropy.bits * worth)
