"""Kernels that read points in a scene's `order`, the int32 indices of its remaining rows."""

import numpy as np

from densefeed.compiled import kernel
from densefeed.errors import ConfigError
from densefeed.samples import Array
from densefeed.transforms.kernels.copying import copy_values

_ROWS = 512  # This many points fit in the L1 cache.


@kernel
def check_order(order: Array, rows: int) -> None:
    """Check the indices of `order` before a kernel uses them, since a step may edit it in place."""
    highest = np.uint32(0)
    for n in range(len(order)):
        highest = max(highest, np.uint32(order[n]))
    if len(order) and highest >= rows:
        raise ConfigError("A step put a number in scene.order that is no row of scene.points.")


@kernel
def gather(
    points: Array, order: Array, matrix: Array, columns: tuple[int, ...]
) -> tuple[Array, bool]:
    """The rows `order` of `points`, moved by `matrix`, and whether all their values are finite."""
    check_order(order, len(points))
    width = len(columns)
    cloud, block = np.empty((len(order), width), np.float32), np.empty(_ROWS * width, np.float32)
    values, rounded, faults = cloud.reshape(-1), matrix.astype(np.float32), False
    (a, b, c, d), (e, f, g, h), (i, j, k, m) = rounded[0], rounded[1], rounded[2]
    for first in range(0, len(order), _ROWS):
        rows, part = order[first : first + _ROWS], values[first * width :]
        for n in range(len(rows)):
            copy_values(points, np.int64(rows[n]) * width, block, n * width, width)
        # This loop is separate from the gather, so that it can be vectorised.
        for n in range(len(rows)):
            x, y, z = block[n * width], block[n * width + 1], block[n * width + 2]
            part[n * width] = a * x + b * y + c * z + d
            part[n * width + 1] = e * x + f * y + g * z + h
            part[n * width + 2] = i * x + j * y + k * z + m
            for feature in range(3, width):
                part[n * width + feature] = block[n * width + feature]
        for n in range(len(rows) * width):
            faults |= not abs(part[n]) < np.float32(np.inf)
    return cloud, not faults
