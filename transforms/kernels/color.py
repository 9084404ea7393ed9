"""Any chain of colour operations in one pass over planar uint8 frames.

Each row is lifted to float32, goes through the whole chain while it is in the first-level cache,
and is rounded once. Every loop is free of branches and in float32, so that it vectorises.
"""

import numpy as np

from densefeed.compiled import fast_kernel
from densefeed.samples import Array

MULTIPLY, ADD, CONTRAST, SATURATION, HUE, HSV_SATURATION = range(6)
"""Operations. A program is float32 [n,2]: an operation and its amount on each line."""

_f = np.float32
_0, _1, _2, _3, _4, _6, _TOP = (_f(n) for n in (0, 1, 2, 3, 4, 6, 255))
_HALF, _SIXTH, _TINY = _f(0.5), _f(1 / 6), _f(1e-6)
_RED, _GREEN, _BLUE = _f(0.299), _f(0.587), _f(0.114)
_ROWS_FOR_MEAN = 48
_LANES = 32


@fast_kernel
def recolor(frames: Array, spans: Array, program: Array) -> None:
    """Run `program` inside the spans [F,H,2] of frames [F,3,H,W], taken as one picture."""
    count, _, height, width = frames.shape
    padded = (width + _LANES - 1) // _LANES * _LANES  # so that no loop has a scalar tail
    r, g, b = np.zeros(padded, _f), np.zeros(padded, _f), np.zeros(padded, _f)
    means = np.zeros(len(program), _f)
    for line in range(len(program)):
        if program[line, 0] == CONTRAST:
            means[line] = _mean_grey(frames, spans, program[:line], means, r, g, b)
    for frame in range(count):
        for y in range(height):
            start, stop = spans[frame, y, 0], spans[frame, y, 1]
            if start < stop:
                _lift(frames, frame, y, start, stop, r, g, b)
                _run(program, means, r, g, b)
                _round(r, frames[frame, 0, y, start:stop])
                _round(g, frames[frame, 1, y, start:stop])
                _round(b, frames[frame, 2, y, start:stop])


@fast_kernel
def erase(frame: Array, spans: Array, boxes: Array) -> None:
    """Fill boxes [n,4] (top, left, height, width) of a frame [3,H,W] with its mean colour."""
    pixels = (spans[:, 1] - spans[:, 0]).sum()
    for channel in range(3):
        total = 0
        for y in range(len(spans)):
            total += _sum(frame[channel, y, spans[y, 0] : spans[y, 1]])
        for top, left, height, width in boxes:
            frame[channel, top : top + height, left : left + width] = total // max(pixels, 1)


@fast_kernel
def _sum(row: Array) -> int:
    total = np.uint32(0)
    for x in range(len(row)):
        total = np.uint32(total + row[x])
    return int(total)


@fast_kernel
def _mean_grey(
    frames: Array, spans: Array, program: Array, means: Array, r: Array, g: Array, b: Array
) -> np.float32:
    """The mean after `program`, from evenly spaced rows: all rows would double the cost."""
    total, pixels = 0.0, 0
    for frame in range(len(frames)):
        shown = np.flatnonzero(spans[frame, :, 0] < spans[frame, :, 1])
        rows = min(len(shown), _ROWS_FOR_MEAN)
        for i in range(rows):
            y = shown[(2 * i + 1) * len(shown) // (2 * rows)]
            start, stop = spans[frame, y, 0], spans[frame, y, 1]
            _lift(frames, frame, y, start, stop, r, g, b)
            _run(program, means, r, g, b)
            row_total = _0
            for x in range(stop - start):
                row_total += _RED * r[x] + _GREEN * g[x] + _BLUE * b[x]
            total, pixels = total + row_total, pixels + stop - start
    return _f(total / max(pixels, 1))


@fast_kernel
def _lift(
    frames: Array, frame: int, y: int, start: int, stop: int, r: Array, g: Array, b: Array
) -> None:
    _widen(frames[frame, 0, y, start:stop], r)
    _widen(frames[frame, 1, y, start:stop], g)
    _widen(frames[frame, 2, y, start:stop], b)


@fast_kernel
def _widen(row: Array, values: Array) -> None:
    for x in range(len(row)):
        values[x] = _f(row[x])


@fast_kernel
def _round(values: Array, row: Array) -> None:
    for x in range(len(row)):
        row[x] = np.int32(values[x] + _HALF)


@fast_kernel
def _run(program: Array, means: Array, r: Array, g: Array, b: Array) -> None:
    for line in range(len(program)):
        operation, amount = program[line, 0], program[line, 1]
        if operation == MULTIPLY:
            _linear(r, g, b, amount, _0)
        elif operation == ADD:
            _linear(r, g, b, _1, amount)
        elif operation == CONTRAST:
            _linear(r, g, b, amount, (_1 - amount) * means[line])
        elif operation == SATURATION:
            _saturate(r, g, b, amount)
        elif operation == HUE:
            _turn_hue(r, g, b, amount)
        else:
            _saturate_hsv(r, g, b, amount)


@fast_kernel
def _clip(value: np.float32, top: np.float32) -> np.float32:
    return min(max(value, _0), top)


@fast_kernel
def _linear(r: Array, g: Array, b: Array, gain: np.float32, offset: np.float32) -> None:
    for x in range(len(r)):
        r[x] = _clip(gain * r[x] + offset, _TOP)
        g[x] = _clip(gain * g[x] + offset, _TOP)
        b[x] = _clip(gain * b[x] + offset, _TOP)


@fast_kernel
def _saturate(r: Array, g: Array, b: Array, factor: np.float32) -> None:
    for x in range(len(r)):
        red, green, blue = r[x], g[x], b[x]
        grey = (_1 - factor) * (_RED * red + _GREEN * green + _BLUE * blue)
        r[x] = _clip(factor * red + grey, _TOP)
        g[x] = _clip(factor * green + grey, _TOP)
        b[x] = _clip(factor * blue + grey, _TOP)


@fast_kernel
def _saturate_hsv(r: Array, g: Array, b: Array, factor: np.float32) -> None:
    for x in range(len(r)):
        red, green, blue = r[x], g[x], b[x]
        high = max(red, max(green, blue))
        gain = min(factor, high / (high - min(red, min(green, blue)) + _TINY))  # S stops at 1
        r[x] = high - gain * (high - red)
        g[x] = high - gain * (high - green)
        b[x] = high - gain * (high - blue)


@fast_kernel
def _turn_hue(r: Array, g: Array, b: Array, turns: np.float32) -> None:
    for x in range(len(r)):
        red, green, blue = r[x], g[x], b[x]
        high, low = max(red, max(green, blue)), min(red, min(green, blue))
        chroma = high - low
        rise = blue - red if green == high else red - green
        rise = green - blue if red == high else rise
        sector = _2 if green == high else _4
        sector = _0 if red == high else sector
        hue = sector + rise / max(chroma, _TINY) + _6 * turns  # in sixths of a turn
        hue -= _6 * np.floor(hue * _SIXTH)
        r[x] = low + chroma * _clip(abs(hue - _3) - _1, _1)
        g[x] = low + chroma * _clip(_2 - abs(hue - _2), _1)
        b[x] = low + chroma * _clip(_2 - abs(hue - _4), _1)
