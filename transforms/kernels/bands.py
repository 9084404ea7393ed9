"""Resamples frames of any type and number of bands into float32. NaN marks a pixel with no data."""

from typing import Any

import numpy as np

from densefeed.compiled import kernel
from densefeed.samples import Array
from densefeed.transforms.kernels.resample import Map, _taps

_f = np.float32


@kernel
def warp(source: Array, to_source: Map, spans: Array, nearest: bool, out: Array) -> None:
    """Resample [h,w,C] into float32 [C,H,W] within the spans, by any affine map."""
    xx, xy, x0, yx, yy, y0 = to_source
    height, width, bands = source.shape
    for y in range(len(spans)):
        for x in range(spans[y, 0], spans[y, 1]):
            left, right, across = _taps(xx * x + xy * y + x0, width, nearest)
            upper, lower, down = _taps(yx * x + yy * y + y0, height, nearest)
            for band in range(bands):
                above = _blend(source[upper, left, band], source[upper, right, band], across)
                below = _blend(source[lower, left, band], source[lower, right, band], across)
                out[band, y, x] = _blend(above, below, down)


@kernel
def sample(source: Array, points: Array, nearest: bool, out: Array) -> None:
    """Like `warp`, at each output pixel's own source position. `points` is float32 [2,H*W]."""
    height, width, bands = source.shape
    for y in range(out.shape[1]):
        for x in range(out.shape[2]):
            left, right, across = _taps(points[0, y * out.shape[2] + x], width, nearest)
            upper, lower, down = _taps(points[1, y * out.shape[2] + x], height, nearest)
            for band in range(bands):
                above = _blend(source[upper, left, band], source[upper, right, band], across)
                below = _blend(source[lower, left, band], source[lower, right, band], across)
                out[band, y, x] = _blend(above, below, down)


@kernel
def warp_upright(source: Array, to_source: Map, spans: Array, nearest: bool, out: Array) -> None:
    """Like `warp`, and several times faster, for a map that neither rotates nor shears."""
    xx, _, x0, _, yy, y0 = to_source
    height, width, bands = source.shape
    count, rows = out.shape[2], source.reshape(height, width * bands)
    lefts, rights = np.empty(count, np.uint32), np.empty(count, np.uint32)
    weights = np.empty(count, _f)
    for x in range(count):
        left, right, weights[x] = _taps(xx * x + x0, width, nearest)
        lefts[x], rights[x] = left * bands, right * bands
    # Two source rows, resampled along x. Row r is held at r % 2, so neighbours never collide.
    held, lines = np.full(2, -1), np.empty((2, bands, count), _f)
    for y in range(len(spans)):
        if spans[y, 0] == spans[y, 1]:
            continue
        upper, lower, weight = _taps(yy * y + y0, height, nearest)
        for row in (upper, lower):
            if held[row % 2] != row:
                held[row % 2] = row
                for band in range(bands):
                    _blend_columns(rows[row, band:], lefts, rights, weights, lines[row % 2, band])
        for band in range(bands):
            _blend_rows(lines[upper % 2, band], lines[lower % 2, band], weight, out[band, y])


@kernel
def _blend_columns(row: Array, lefts: Array, rights: Array, weights: Array, line: Array) -> None:
    for x in range(len(line)):
        line[x] = _blend(row[lefts[x]], row[rights[x]], weights[x])


@kernel
def _blend_rows(upper: Array, lower: Array, weight: np.float32, out: Array) -> None:
    for x in range(len(out)):
        out[x] = _blend(upper[x], lower[x], weight)


@kernel
def _blend(first: Any, second: Any, weight: np.float32) -> np.float32:
    """Next to a NaN the nearer value is taken, so that a gap neither grows nor shrinks."""
    start, end = _f(first), _f(second)
    value = start + weight * (end - start)
    nearer = start if weight < 0.5 else end
    return value if value == value else nearer
