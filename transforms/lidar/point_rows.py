"""Kernels that gather a cloud's rows by index, or split them into arrays of x, y and z.

Their argument `columns` is a tuple with one item for each of a point's values. Its length is part
of its type, so numba compiles each kernel for a constant row width.
"""

import numpy as np

from densefeed.compiled import kernel
from densefeed.errors import ConfigError
from densefeed.samples import Array
from densefeed.transforms.kernels.copying import copy_values
from densefeed.transforms.kernels.vectors import Buffer, Vector, transposed, vectorised

_LANES = 8
_ROWS = 512  # This many points fit in the L1 cache.
# Multiplying eight bytes of 0 or 1 by this puts them into the top byte, one bit each.
_GATHER_BITS = np.uint64(0x0102040810204080)
_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little")
_BIT_COUNTS = _BITS.sum(1, np.uint8)
# For each value of a byte: the positions of its set bits, followed by those of the other bits.
_SET_BITS = np.argsort(1 - _BITS, axis=1, kind="stable").astype(np.uint8)
_WITHOUT_SIGN, _BITS_OF_INFINITY = np.int32(0x7FFFFFFF), np.float32(np.inf).view(np.int32)


@kernel
def split(points: Array, first: int, planes: Array, columns: tuple[int, ...]) -> int:
    """Copy x, y and z of up to K `points` into `planes`, float32 [3,K], and return their count.

    It starts at row `first`. `points` must be C-contiguous.

    Loops over these planes vectorise well. Over `points`, LLVM would use slow gather instructions.
    """
    count = min(planes.shape[1], len(points) - first)
    for n in range(0, count - _LANES + 1, _LANES):
        _split_lanes(points, first + n, planes, n, columns)
    for n in range(count - count % _LANES, count):
        for axis in range(3):
            planes[axis, n] = points[first + n, axis]
    return int(count)


@vectorised
def _split_lanes(
    points: Buffer, first: Vector, planes: Buffer, at: Vector, columns: list[Vector]
) -> None:
    width = len(columns)
    if width == 3:
        values = points.load(first * width, _LANES * width)
        axes = [values.take(range(axis, _LANES * width, width)) for axis in range(3)]
    else:
        axes = transposed([points.load((first + n) * width, 4) for n in range(_LANES)])
    for axis in range(3):
        planes.store(planes.stride(0) * axis + at, axes[axis])


@kernel
def new_flags(count: int) -> Array:
    """uint8 zeros for `flagged`: `count` of them, rounded up to a multiple of 8."""
    return np.zeros(count + -count % 8, np.uint8)


@kernel
def flagged(flags: Array, like: Array) -> Array:
    """The indices at which `flags`, an array from `new_flags`, is 1. They have `like`'s dtype."""
    indices, count = np.empty(len(flags), like.dtype), 0
    for block, eight in enumerate(flags.view(np.uint64)):
        pattern = eight * _GATHER_BITS >> np.uint64(56)
        _append(_SET_BITS, pattern, 8 * block, indices, count)
        count += _BIT_COUNTS[pattern]
    return indices[:count]


@vectorised
def _append(table: Buffer, row: Vector, first: Vector, indices: Buffer, at: Vector) -> None:
    indices.store(at, table.load(row * 8, 8).astype(indices.dtype) + first)


@kernel
def check_order(order: Array, rows: int) -> None:
    """Check the indices of `order` before a kernel uses them, since a step may edit it in place."""
    highest = np.uint32(0)
    for n in range(len(order)):
        highest = max(highest, np.uint32(order[n]))
    if len(order) and highest >= rows:
        raise ConfigError("A step put a number in scene.order that is not a row of scene.points.")


@kernel
def gather(
    points: Array, order: Array, matrix: Array, columns: tuple[int, ...]
) -> tuple[Array, bool]:
    """The rows `order` of `points`, moved by `matrix`, and whether all their values are finite."""
    check_order(order, len(points))
    width = len(columns)
    cloud, block = np.empty((len(order), width), np.float32), np.zeros(_ROWS * width, np.float32)
    # For each value of `_LANES` points: the factors of x, y and z, and the shift.
    terms = np.empty((4, _LANES * width), np.float32)
    for term, lane in np.ndindex(terms.shape):
        terms[term, lane] = matrix[min(lane % width, 3), term]
    bits, highest = cloud.reshape(-1).view(np.int32), np.int32(0)
    for first in range(0, len(order), _ROWS):
        count = min(_ROWS, len(order) - first)
        for n in range(count):
            row = np.int64(order[np.uint64(first + n)])
            copy_values(points, row * width, block, n * width, width)
        # These loops are separate from the gather, so that they do not wait for its loads.
        for n in range(0, count, _LANES):
            _move_lanes(block, n, terms, cloud, first + n, count - n, columns)
        for n in range(np.uint64(first * width), np.uint64((first + count) * width)):
            highest = max(highest, np.int32(bits[n] & _WITHOUT_SIGN))
    return cloud, bool(highest < _BITS_OF_INFINITY)


@vectorised
def _move_lanes(
    block: Buffer,
    source: Vector,
    terms: Buffer,
    cloud: Buffer,
    target: Vector,
    room: Vector,
    columns: list[Vector],
) -> None:
    """Move `_LANES` points from row `source` of `block` to row `target` of `cloud`."""
    width = len(columns)
    count = _LANES * width
    values, lanes = block.load(source * width, count), range(count)
    x, y, z = (values.take(lane - lane % width + axis for lane in lanes) for axis in range(3))
    of_x, of_y, of_z, shift = (terms.load(term * count, count) for term in range(4))
    moved = of_x * x + of_y * y + of_z * z + shift
    chosen = (lane if lane % width < 3 else count + lane for lane in lanes)
    cloud.store(target * width, moved.take(chosen, values), room * width)
