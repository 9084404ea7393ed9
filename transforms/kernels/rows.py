"""Reads source rows quickly, by prefetching them and gathering 16 bytes at a time."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from densefeed.compiled import kernel
from densefeed.samples import Array
from densefeed.transforms.kernels.copying import LINE, emit_prefetch

LANES = 16


@intrinsic  # type: ignore[untyped-decorator]
def _shuffle(_: Any, source: Any, order: Any, target: Any) -> Any:
    """target[i] = source[order[i]] for `LANES` bytes at three addresses.

    LLVM makes this one instruction where the CPU has one, which it never does for a loop.
    """

    def generate(_context: Any, builder: Any, _signature: Any, addresses: Any) -> None:
        vector = ir.VectorType(ir.IntType(8), LANES)
        pointers = [builder.inttoptr(address, vector.as_pointer()) for address in addresses]
        values, places = (builder.load(pointer, align=1) for pointer in pointers[:2])
        result = vector(ir.Undefined)
        for lane in map(ir.IntType(32), range(LANES)):
            value = builder.extract_element(values, builder.extract_element(places, lane))
            result = builder.insert_element(result, value, lane)
        builder.store(result, pointers[2], align=1)

    return numba.void(source, order, target), generate


@intrinsic  # type: ignore[untyped-decorator]
def _prefetch_line(_: Any, address: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        emit_prefetch(builder, builder.inttoptr(arguments[0], ir.IntType(8).as_pointer()), cache=1)

    return numba.void(address), generate


@kernel
def prefetch(values: Array, offset: int) -> None:
    """Prefetch the memory `offset` bytes after flat `values`. The address need not be valid."""
    start = np.int64(values.ctypes.data) + offset
    for address in range(start, start + values.nbytes, LINE):
        _prefetch_line(address)


@kernel
def plan_picks(places: Array) -> tuple[Array, Array, Array]:
    """Cut a gather of the bytes at `places` into blocks that each read one window of `LANES`.

    Returns each block's first source byte, its first target byte, and its order [n,LANES].
    """
    sources, targets = np.empty(len(places), np.uint32), np.empty(len(places), np.uint32)
    orders = np.zeros((len(places), LANES), np.uint8)
    blocks = start = 0
    while start < len(places):
        low = high = places[start]
        stop = start + 1
        while stop < min(len(places), start + LANES):
            if max(high, places[stop]) - min(low, places[stop]) >= LANES:
                break
            low, high, stop = min(low, places[stop]), max(high, places[stop]), stop + 1
        sources[blocks], targets[blocks] = low, start
        for place in range(start, stop):
            orders[blocks, place - start] = places[place] - low
        blocks, start = blocks + 1, stop
    return sources[:blocks], targets[:blocks], orders[:blocks]


@kernel
def pick(row: Array, plan: tuple[Array, Array, Array], out: Array) -> None:
    """Gather bytes by a plan of `plan_picks`. Both arrays need `LANES` spare bytes at the end."""
    sources, targets, orders = plan
    source, target = np.int64(row.ctypes.data), np.int64(out.ctypes.data)
    order = np.int64(orders.ctypes.data)
    for block in range(len(sources)):
        _shuffle(source + sources[block], order + LANES * block, target + targets[block])


@kernel
def copy(values: Array, out: Array) -> None:
    """Copy to the start of `out`. numba's own slice assignment is not vectorised."""
    for i in range(len(values)):
        out[i] = values[i]
