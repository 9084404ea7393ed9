"""Transposes runs of points into rows of x, y and z, so that loops over them vectorise well.

Otherwise LLVM fetches each coordinate with a gather, which takes several times as long.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from densefeed.compiled import kernel
from densefeed.samples import Array

_LANES = 8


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
    """Fill float32 [3,K] `planes` from row `first` of C-contiguous `points`. Returns how many."""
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
