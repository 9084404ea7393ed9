"""Per-pixel operations on planar uint8 frames, which OpenCV would first have to interleave."""

import numpy as np

from densefeed.compiled import kernel
from densefeed.samples import Array

_w = np.uint32
_RED, _GREEN, _BLUE, _HALF, _BITS = _w(9798), _w(19235), _w(3735), _w(1 << 14), _w(15)


@kernel
def luma(red: Array, green: Array, blue: Array, out: Array) -> None:
    """Compute BT.601 luma, rounded as OpenCV does. Each array is uint8 [N]."""
    for n in range(len(out)):
        total = _w(_RED * red[n]) + _w(_GREEN * green[n]) + _w(_BLUE * blue[n]) + _HALF
        out[n] = _w(total) >> _BITS


def look_up(frame: Array, table: Array) -> None:
    """Replace each value of a contiguous `frame` by its entry in uint8 [256], two at a time."""
    flat = np.frombuffer(frame.data, np.uint8)
    even = len(flat) // 2 * 2
    _look_up_pairs(flat[:even].view(np.uint16), (table[:, None].astype("u2") << 8 | table).ravel())
    flat[even:] = table[flat[even:]]


@kernel
def _look_up_pairs(pairs: Array, table: Array) -> None:
    for n in range(len(pairs)):
        pairs[n] = table[pairs[n]]
