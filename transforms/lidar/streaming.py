"""Kernels that write a batch's large arrays.

Voxels and targets are megabytes a scan, and mostly zeros. An ordinary store first reads the line
that it overwrites, and evicts the scan from the CPU's cache. So these kernels prepare small blocks
and send them out with non-temporal stores, at about three times the rate.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from densefeed.compiled import kernel
from densefeed.samples import Array

_LINE = 64  # bytes
_BLOCK = 4096  # values, few enough to stay in the first cache


@intrinsic  # type: ignore[untyped-decorator]
def _stream_line(_: Any, source: Any, target: Any) -> Any:
    """Copy one line between two addresses, of which `target` is aligned."""

    def generate(_context: Any, builder: Any, _signature: Any, addresses: Any) -> None:
        pointer = ir.VectorType(ir.IntType(64), _LINE // 8).as_pointer()
        line = builder.load(builder.inttoptr(addresses[0], pointer), align=1)
        store = builder.store(line, builder.inttoptr(addresses[1], pointer), align=_LINE)
        store.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))

    return numba.void(source, target), generate


@intrinsic  # type: ignore[untyped-decorator]
def _fence(_: Any) -> Any:
    """Make the streamed lines visible to other threads."""

    def generate(_context: Any, builder: Any, _signature: Any, _arguments: Any) -> None:
        builder.fence("seq_cst")

    return numba.void(), generate


@kernel
def _send(block: Array, target: Array) -> None:
    """Copy flat `block` to the start of flat `target`, as much as fits. Both have one dtype."""
    count, per_line = min(len(block), len(target)), _LINE // target.itemsize
    source, address = np.int64(block.ctypes.data), np.int64(target.ctypes.data)
    head = min(count, int(-address % _LINE // target.itemsize))
    tail = head + (count - head) // per_line * per_line
    for offset in range(head * target.itemsize, tail * target.itemsize, _LINE):
        _stream_line(source + offset, address + offset)
    for i in range(head):
        target[i] = block[i]
    for i in range(tail, count):
        target[i] = block[i]


@kernel
def fill_voxels(points: Array, members: Array, voxels: Array, columns: tuple[int, ...]) -> None:
    """Write all of float32 [V or more,T,C] `voxels`, from a `Grouping` of `points`."""
    width, source, values = np.uint64(len(columns)), points.reshape(-1), voxels.reshape(-1)
    step = max(1, _BLOCK // len(columns))
    block, n = np.empty(step * len(columns), np.float32), np.uint64(0)
    for first in range(0, len(values) // len(columns), step):
        for i in range(len(block)):
            block[i] = 0
        while n < len(members) and members[n, 1] < first + step:
            row, place = members[n, 0] * width, np.uint64(members[n, 1] - first) * width
            for feature in range(len(columns)):
                block[place + np.uint64(feature)] = source[row + np.uint64(feature)]
            n += np.uint64(1)
        _send(block, values[first * len(columns) :])
    _fence()


@kernel
def fill_numbered(rows: Array, number: int, numbered: Array, columns: tuple[int, ...]) -> None:
    """Write all of [N or more,1+K] `numbered`: `number`, and then [N,K] `rows` or zeros."""
    width, values = len(columns), numbered.reshape(-1)
    step = max(1, _BLOCK // (width + 1))
    block = np.full(step * (width + 1), number, numbered.dtype)
    for first in range(0, len(numbered), step):
        part = rows[first : first + step].reshape(-1)
        for n in range(len(part) // width):
            for column in range(width):
                block[n * (width + 1) + 1 + column] = part[n * width + column]
        block.reshape(step, -1)[len(part) // width :, 1:] = 0
        _send(block, values[first * (width + 1) :])
    _fence()


@kernel
def fill_background(mask: Array, out: tuple[Array, Array, Array, Array]) -> None:
    """Write the labels, codes, directions and importance of a scene that has no boxes."""
    labels, codes, directions, importance = out
    some_labels, some_importance = np.empty(_BLOCK, np.int32), np.empty(_BLOCK, np.float32)
    for first in range(0, len(mask), _BLOCK):
        part = mask[first : first + _BLOCK].view(np.uint8)
        for n in range(len(part)):
            some_labels[n], some_importance[n] = np.int32(part[n]) - 1, part[n]
        _send(some_labels, labels[first:])
        _send(some_importance, importance[first:])
    zeros, values = np.zeros(_BLOCK, np.float32), codes.reshape(-1)
    for first in range(0, len(values), len(zeros)):
        _send(zeros, values[first:])
    for a in range(len(directions)):
        directions[a] = 0
    _fence()
