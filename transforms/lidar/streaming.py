"""Kernels that write a batch's large arrays.

Voxels and targets take megabytes for each scan, and are mostly zeros. An ordinary store first reads
the cache line that it overwrites, which evicts the scan from the CPU's cache. So these kernels
prepare small blocks, and write each with non-temporal stores while preparing the next.
"""

import numpy as np

from densefeed.compiled import kernel
from densefeed.samples import Array
from densefeed.transforms.kernels.copying import LINE, copy_values, fence, stream_values

_ROWS = 64  # With this many rows, a block is a whole number of cache lines.
_PAGE = 4096  # bytes


@kernel
def _new_block(count: int, value: int, target: Array) -> Array:
    """Allocate a block that starts on a page boundary, since a store across two pages is slow."""
    room = np.empty(count + _PAGE // target.itemsize, target.dtype)
    block = room[-np.int64(room.ctypes.data) % _PAGE // target.itemsize :][:count]
    block.fill(value)
    return block


@kernel
def _first_block(target: Array, width: int) -> int:
    """The first block's row, chosen so that every block starts on a cache line.

    It is 0 or negative. A row has `width` values.
    """
    for row in range(_ROWS):
        if (np.int64(target.ctypes.data) - row * width * target.itemsize) % LINE == 0:
            return -row
    return 0


@kernel
def fill_voxels(points: Array, members: Array, voxels: Array, columns: tuple[int, ...]) -> None:
    """Write all of float32 [V or more,T,C] `voxels`, from a `Grouping` of `points`."""
    width, rows = len(columns), voxels.shape[0] * voxels.shape[1]
    block, n = _new_block(_ROWS * width, 0, voxels), np.uint64(0)
    for first in range(_first_block(voxels, width), rows, _ROWS):
        start, stop, before = max(first, 0), min(first + _ROWS, rows), n
        while n < np.uint64(len(members)) and members[n, 1] < stop:
            place = np.int64(members[n, 1]) - start
            copy_values(points, np.int64(members[n, 0]) * width, block, place * width, width)
            n += np.uint64(1)
        stream_values(block, 0, voxels, start * width, (stop - start) * width)
        if n > before:
            for i in range(_ROWS * width):
                block[i] = 0
    fence()


@kernel
def fill_numbered(rows: Array, number: int, numbered: Array, columns: tuple[int, ...]) -> None:
    """Write all of [N or more,1+K] `numbered`: `number`, and then [N,K] `rows` or zeros."""
    width, step = len(columns), 1 + len(columns)
    block, zeros = _new_block(_ROWS * step, number, numbered), np.zeros(width, numbered.dtype)
    for first in range(_first_block(numbered, step), len(numbered), _ROWS):
        start, stop = max(first, 0), min(first + _ROWS, len(numbered))
        for n in range(min(stop, len(rows)) - start):
            copy_values(rows, (start + n) * width, block, n * step + 1, width)
        for n in range(max(len(rows) - start, 0), stop - start):
            copy_values(zeros, 0, block, n * step + 1, width)
        stream_values(block, 0, numbered, start * step, (stop - start) * step)
    fence()


@kernel
def fill_background(mask: Array, out: tuple[Array, Array, Array, Array]) -> None:
    """Write the labels, codes, directions and importance of a scene that has no boxes."""
    labels, codes, directions, importance = out
    _fill_by_mask(mask, 0, -1, labels)
    _fill_by_mask(mask, 1, 0, importance)
    _fill_zeros(codes)
    _fill_zeros(directions)
    fence()


@kernel
def _fill_by_mask(mask: Array, inside: int, outside: int, target: Array) -> None:
    block, flags = _new_block(4 * _ROWS, 0, target), mask.view(np.uint8)
    for first in range(_first_block(target, 1), len(target), len(block)):
        start, stop = max(first, 0), min(first + len(block), len(target))
        for n in range(stop - start):
            block[n] = inside if flags[np.uint64(start + n)] else outside
        stream_values(block, 0, target, start, stop - start)


@kernel
def _fill_zeros(target: Array) -> None:
    block = _new_block(4 * _ROWS, 0, target)
    for first in range(_first_block(target, 1), target.size, len(block)):
        start, stop = max(first, 0), min(first + len(block), target.size)
        stream_values(block, 0, target, start, stop - start)
