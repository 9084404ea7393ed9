"""Reads source rows quickly, by prefetching them and gathering 16 bytes at a time."""

import numpy as np

from densefeed.compiled import kernel
from densefeed.samples import Array
from densefeed.transforms.kernels.copying import LINE
from densefeed.transforms.kernels.vectors import Buffer, Vector, vectorised

LANES = 16


@kernel
def prefetch(values: Array, start: int, count: int) -> None:
    """Prefetch `count` values from the flat index `start`. They may lie outside the array."""
    for index in range(start, start + count, LINE // values.itemsize):
        _prefetch_line(values, index)


@vectorised
def _prefetch_line(values: Buffer, index: Vector) -> None:
    values.prefetch(index)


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
    (sources, targets, orders), picked = plan, out.view(np.uint8)
    for block in range(len(sources)):
        _shuffle(row, sources[block], orders, block, picked, targets[block])


@vectorised
def _shuffle(
    row: Buffer, source: Vector, orders: Buffer, block: Vector, out: Buffer, target: Vector
) -> None:
    out.store(target, row.look_up(source, orders.load(block * LANES, LANES)))


@kernel
def copy(values: Array, out: Array) -> None:
    """Copy to the start of `out`. numba's own slice assignment is not vectorised."""
    for i in range(len(values)):
        out[i] = values[i]
