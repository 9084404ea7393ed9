"""Writes the image and the padding of planar uint8 frames. `resample` defines maps and spans."""

import numpy as np

from densefeed.compiled import brief_kernel, kernel
from densefeed.samples import Array
from densefeed.transforms.kernels.rows import LANES, pick, plan_picks

_u = np.uint16


@kernel
def shrink_upright(
    source: Array, to_source: tuple[float, ...], box: tuple[int, ...], frame: Array
) -> None:
    """Like `warp_upright`, but the filter widens as the image shrinks, as Pillow's does."""
    xx, _, x0, _, yy, y0 = to_source
    top, left, bottom, right = box
    height, width, count = source.shape[0], source.shape[1], right - left
    columns, column_weights = _triangle_taps(xx, xx * left + x0, count, width)
    source_rows, row_weights = _triangle_taps(yy, yy * top + y0, bottom - top, height)
    # One gather fetches all taps of a channel, as pairs of neighbouring columns.
    places = np.empty((len(columns) // 2, count, 2), np.int64)
    for tap in range(len(columns)):
        for x in range(count):
            places[tap // 2, x, tap % 2] = 3 * columns[tap, x]
    first, last = places.min(), places.max() + 3
    plan, rows = plan_picks(places.ravel() - first), source.reshape(height, 3 * width)
    pixels, pairs = np.empty(last - first + LANES, np.uint8), np.empty(places.size // 2 + LANES, _u)
    row_sums, column_sums = np.empty(last - first, _u), np.empty(count, _u)
    for y in range(bottom - top):
        row_sums[:] = 128
        for tap in range(len(source_rows)):
            if row_weights[tap, y]:
                _add_row(rows[source_rows[tap, y], first:last], row_weights[tap, y], row_sums)
        _to_levels(row_sums, pixels)
        for channel in range(3):
            pick(pixels[channel:], plan, pairs)
            column_sums[:] = 128
            for tap in range(0, len(columns), 2):
                weights = column_weights[tap], column_weights[tap + 1]
                _add_pairs(pairs[tap // 2 * count :], *weights, column_sums)
            _to_levels(column_sums, frame[channel, top + y, left:right])


@kernel
def _triangle_taps(step: float, start: float, count: int, length: int) -> tuple[Array, Array]:
    """The source pixels [taps,count] of each output pixel, and their weights, which add to 256.

    The output pixels lie at `start + step * n`. The number of taps is even.
    """
    radius = max(abs(step), 1.0)
    taps = 2 * int(np.ceil(radius))
    pixels, weights = np.empty((taps, count), np.int64), np.empty((taps, count), _u)
    running = np.empty(taps)
    for n in range(count):
        centre = min(max(start + step * n, -0.5), length - 0.5)
        first, total = int(np.floor(centre - radius)) + 1, 0.0
        for tap in range(taps):
            if 0 <= first + tap < length:
                total += max(1 - abs(first + tap - centre) / radius, 0.0)
            running[tap] = total
            pixels[tap, n] = min(max(first + tap, 0), length - 1)
        given = 0
        for tap in range(taps):
            due = int(256 * running[tap] / total + 0.5)
            weights[tap, n], given = due - given, due
    return pixels, weights


@kernel
def _add_row(row: Array, weight: np.uint16, sums: Array) -> None:
    for x in range(len(sums)):
        sums[x] = _u(sums[x] + _u(_u(row[x]) * weight))


@kernel
def _add_pairs(pairs: Array, left_weights: Array, right_weights: Array, sums: Array) -> None:
    for x in range(len(sums)):
        left, right = _u(pairs[x] & _u(255)), _u(pairs[x] >> _u(8))
        sums[x] = _u(sums[x] + _u(left * left_weights[x]) + _u(right * right_weights[x]))


@kernel
def _to_levels(sums: Array, out: Array) -> None:
    for x in range(len(sums)):
        out[x] = sums[x] >> _u(8)


@kernel
def place_planar(pixels: Array, top: int, left: int, frame: Array) -> None:
    """Copy uint8 [h,w,3] into the planar `frame` [3,H,W] at (top, left)."""
    height, width = pixels.shape[:2]
    rows = pixels.reshape(height, 3 * width)
    for y in range(height):
        row = rows[y]
        r, g, b = frame[0, top + y, left:], frame[1, top + y, left:], frame[2, top + y, left:]
        for x in range(width):
            r[x], g[x], b[x] = row[3 * x], row[3 * x + 1], row[3 * x + 2]


@kernel
def clear_mask_outside(spans: Array, mask: Array) -> None:
    """Zero uint8 [H,W] outside the spans."""
    for y in range(len(mask)):
        mask[y, : spans[y, 0]] = 0
        mask[y, spans[y, 1] :] = 0


@brief_kernel
def paint_padding(frames: Array, spans: Array, level: int) -> None:
    """Set frames [F,C,H,W] to one grey `level` outside the spans."""
    count, channels, height, width = frames.shape
    for number in range(count):
        for y in range(height):
            start, stop = spans[number, y]
            if stop - start < width:
                for channel in range(channels):
                    frames[number, channel, y, :start] = level
                    frames[number, channel, y, stop:] = level


@kernel
def fill_padding(frames: Array, spans: Array, edge: bool, padding: Array) -> None:
    """Outside the spans, make frames [F,C,H,W] black or repeat their edge; mark `padding`."""
    for number in range(len(frames)):
        _fill_frame(frames[number], spans[number], edge, padding[number])


@kernel
def _fill_frame(frame: Array, spans: Array, edge: bool, padding: Array) -> None:
    height, width = padding.shape
    top, bottom = height, -1
    padding[:] = False
    for y in range(height):
        start, stop = spans[y]
        if start < stop:
            top, bottom = min(top, y), y
        if stop - start < width:
            padding[y, :start] = True
            padding[y, stop:] = True
            repeat = edge and start < stop
            for channel in range(len(frame)):
                frame[channel, y, :start] = frame[channel, y, start] if repeat else 0
                frame[channel, y, stop:] = frame[channel, y, stop - 1] if repeat else 0
    if edge and top <= bottom:
        for y in range(height):
            if y < top or y > bottom:
                for channel in range(len(frame)):
                    for x in range(width):
                        frame[channel, y, x] = frame[channel, min(max(y, top), bottom), x]
