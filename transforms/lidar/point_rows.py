"""Kernels that read the rows of a cloud quickly: by their indices, or as rows of x, y and z."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from densefeed.compiled import kernel
from densefeed.errors import ConfigError
from densefeed.samples import Array
from densefeed.transforms.kernels.copying import copy_values

_LANES = 8
_ROWS = 512  # This many points fit in the L1 cache.


@intrinsic  # type: ignore[untyped-decorator]
def _split_lanes(_: Any, source: Any, target: Any, step: Any, columns: Any) -> Any:
    """Transpose `_LANES` float32 points into three rows that lie `step` bytes apart."""
    width = len(columns)

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        read, written = (ir.VectorType(ir.FloatType(), n * _LANES).as_pointer() for n in (width, 1))
        values, address = builder.load(builder.inttoptr(arguments[0], read), align=4), arguments[1]
        for axis in range(3):
            picks = ir.VectorType(ir.IntType(32), _LANES)([*range(axis, width * _LANES, width)])
            row = builder.shuffle_vector(values, values, picks)
            builder.store(row, builder.inttoptr(address, written), align=4)
            address = builder.add(address, arguments[2])

    return numba.void(numba.intp, numba.intp, numba.intp, columns), generate


@kernel
def split(points: Array, first: int, planes: Array, columns: tuple[int, ...]) -> int:
    """Fill float32 [3,K] `planes` from row `first` of C-contiguous `points`. Returns how many.

    Loops over these planes vectorise well. Over `points`, LLVM would use slow gather instructions.
    """
    count = min(planes.shape[1], len(points) - first)
    source, target = np.int64(points.ctypes.data), np.int64(planes.ctypes.data)
    for n in range(0, count - _LANES + 1, _LANES):
        _split_lanes(
            source + 4 * (first + n) * len(columns), target + 4 * n, planes.strides[0], columns
        )
    for n in range(count - count % _LANES, count):
        for axis in range(3):
            planes[axis, n] = points[first + n, axis]
    return int(count)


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
