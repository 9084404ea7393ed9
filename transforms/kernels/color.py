"""Runs any sequence of colour operations in one pass over planar uint8 frames.

A few rows at a time are converted to 16-bit fixed point, in sixteenths of a level. They go through
all operations while they are in the L1 cache, and are rounded once. The loops have no branches.
numba widens each integer result to 64 bits, so each is cast back to 16. A vector instruction then
handles 16 pixels, twice as many as with float32.
"""

import numpy as np

from densefeed.compiled import brief_kernel, kernel
from densefeed.samples import Array
from densefeed.transforms.kernels.rows import prefetch

MULTIPLY, ADD, CONTRAST, SATURATION, HUE, HSV_SATURATION = range(6)
"""Operations. A program is float32 [n,2]: an operation and its amount on each line."""

LARGEST_FACTOR = 3.0

_i, _u, _f = np.int16, np.uint16, np.float32
_0, _TOP = _i(0), _i(255 * 16)
_RED, _GREEN, _BLUE = (_i(round(share * 8192)) for share in (0.299, 0.587, 0.114))
_ROWS_FOR_MEAN = 48
_COLUMNS_FOR_MEAN = 64
SAMPLED_PIXELS = _ROWS_FOR_MEAN * _COLUMNS_FOR_MEAN
_GOLDEN_RATIO = 1.618033988749895
_CHUNK = 2048  # pixels


@kernel
def recolor(frames: Array, spans: Array, program: Array) -> None:
    """Run `program` inside the spans [F,H,2] of frames [F,3,H,W], taken as one image."""
    recolor_like(frames, spans, program, frames, spans)


@kernel
def recolor_like(
    frames: Array, spans: Array, program: Array, reference: Array, reference_spans: Array
) -> None:
    """Like `recolor`, but contrast uses the mean of the `reference` frames."""
    count, _, height, width = frames.shape
    planes = frames.reshape(count, 3, height * width)
    r, g, b = np.empty(_CHUNK, _i), np.empty(_CHUNK, _i), np.empty(_CHUNK, _i)
    means = np.zeros(len(program))
    for line in range(len(program)):
        if program[line, 0] == CONTRAST:
            means[line] = _mean_grey(reference, reference_spans, program[:line], means)
    for frame in range(count):
        y = 0
        while y < height:
            start, stop = y * width + spans[frame, y, 0], y * width + spans[frame, y, 1]
            y += 1
            # Join rows that have no padding between them.
            while y < height and stop == y * width + spans[frame, y, 0]:
                stop = y * width + spans[frame, y, 1]
                y += 1
            for left in range(start, stop, _CHUNK):
                right = min(left + _CHUNK, stop)
                _lift(planes[frame, 0, left:right], r)
                _lift(planes[frame, 1, left:right], g)
                _lift(planes[frame, 2, left:right], b)
                for channel in range(3):  # The next chunk then arrives during the arithmetic.
                    prefetch(planes, (3 * frame + channel) * height * width + right, _CHUNK)
                _run(program, means, r[: right - left], g, b)
                _round(r, planes[frame, 0, left:right])
                _round(g, planes[frame, 1, left:right])
                _round(b, planes[frame, 2, left:right])


@brief_kernel
def sample_pixels(source: Array, out: Array) -> None:
    """Copy evenly spread pixels of uint8 [h,w,3] to `out` [3,1,SAMPLED_PIXELS]."""
    height, width = source.shape[:2]
    spacing, columns = width / _COLUMNS_FOR_MEAN, np.empty(_COLUMNS_FOR_MEAN, np.uint32)
    for i in range(_ROWS_FOR_MEAN):
        row = source[(2 * i + 1) * height // (2 * _ROWS_FOR_MEAN)]
        prefetch(source, (2 * i + 3) * height // (2 * _ROWS_FOR_MEAN) * width * 3, width * 3)
        # Each row starts at another offset, so that vertical stripes do not bias the mean.
        offset = (i * _GOLDEN_RATIO) % 1
        for j in range(_COLUMNS_FOR_MEAN):
            columns[j] = min(np.int32((j + offset) * spacing), np.int32(width - 1))
        for j in range(_COLUMNS_FOR_MEAN):
            for channel in range(3):
                out[channel, 0, i * _COLUMNS_FOR_MEAN + j] = row[columns[j], channel]


@kernel
def erase(frame: Array, rectangles: Array, reference: Array, reference_spans: Array) -> None:
    """Fill parts of a frame [3,H,W] with the mean colour of the `reference` frame.

    `rectangles` is int32 [n,H,2], and gives the spans of each part.
    """
    pixels = 0
    for start, stop in reference_spans:
        pixels += stop - start
    for channel in range(3):
        total = 0
        for y, (start, stop) in enumerate(reference_spans):
            total += _sum(reference[channel, y, start:stop])
        for spans in rectangles:
            for y in range(len(spans)):
                if spans[y, 0] < spans[y, 1]:
                    frame[channel, y, spans[y, 0] : spans[y, 1]] = total // max(pixels, 1)


@kernel
def _sum(row: Array) -> int:
    total = np.int32(0)
    for x in range(len(row)):
        total = np.int32(total + row[x])
    return int(total)


@kernel
def _mean_grey(frames: Array, spans: Array, program: Array, means: Array) -> float:
    """The mean grey level after `program`. It samples rows, as using all would double the cost."""
    lifted = np.empty((3, frames.shape[3]), _i)
    r, g, b = lifted[0], lifted[1], lifted[2]
    total, pixels = 0.0, 0
    for frame in range(len(frames)):
        top, bottom = 0, frames.shape[2]
        while top < bottom and spans[frame, top, 0] == spans[frame, top, 1]:
            top += 1
        while top < bottom and spans[frame, bottom - 1, 0] == spans[frame, bottom - 1, 1]:
            bottom -= 1
        rows = min(bottom - top, _ROWS_FOR_MEAN)
        for i in range(rows):
            y = top + (2 * i + 1) * (bottom - top) // (2 * rows)
            start, stop = spans[frame, y, 0], spans[frame, y, 1]
            for channel in range(3):
                _lift(frames[frame, channel, y, start:stop], lifted[channel])
            count = stop - start
            _run(program, means, r[:count], g, b)
            total += 0.299 * _sum(r[:count]) + 0.587 * _sum(g[:count]) + 0.114 * _sum(b[:count])
            pixels += count
    return total / max(pixels, 1) / 16


@kernel
def _lift(levels: Array, values: Array) -> None:
    """Convert uint8 `levels` to fixed-point `values`. `_round` converts them back."""
    for x in range(len(levels)):
        values[x] = _i(levels[x]) << 4


@kernel
def _round(values: Array, levels: Array) -> None:
    for x in range(len(levels)):
        levels[x] = _i(values[x] + 8) >> 4


@kernel
def _run(program: Array, means: Array, r: Array, g: Array, b: Array) -> None:
    """Run `program` in place on the first `len(r)` fixed-point values of `r`, `g` and `b`."""
    for line in range(len(program)):
        operation, amount = program[line, 0], program[line, 1]
        if operation == MULTIPLY:
            _multiply(r, g, b, _factor(amount))
        elif operation == ADD:
            _linear(r, g, b, _factor(1.0), _i(round(16 * min(max(amount, -255), 255))))
        elif operation == CONTRAST:
            _linear(r, g, b, _factor(amount), _i(round(16 * (1 - amount) * means[line])))
        elif operation == SATURATION:
            _saturate(r, g, b, _factor(amount))
        elif operation == HUE:
            _turn_hue(r, g, b, _factor(6 * (amount - round(amount))))
        else:
            _saturate_hsv(r, g, b, amount)


@kernel
def _factor(amount: float) -> np.int16:
    """Convert a factor from -4 to 4 into the fixed-point form that `_times` takes."""
    return _i(round(8192 * amount))


@kernel
def _times(value: np.int16, factor: np.int16) -> np.int16:
    return _i(np.int32(np.int32(_i(value << 3)) * np.int32(factor)) >> 16)


@kernel
def _between(value: int | np.int16, low: np.int16, high: np.int16) -> np.int16:
    return min(max(_i(value), low), high)


@kernel
def _multiply(r: Array, g: Array, b: Array, gain: np.int16) -> None:
    """`_linear` for a gain that is not negative, and no offset."""
    for x in range(len(r)):
        r[x] = min(_times(r[x], gain), _TOP)
        g[x] = min(_times(g[x], gain), _TOP)
        b[x] = min(_times(b[x], gain), _TOP)


@kernel
def _linear(r: Array, g: Array, b: Array, gain: np.int16, offset: np.int16) -> None:
    for x in range(len(r)):
        r[x] = _between(_times(r[x], gain) + offset, _0, _TOP)
        g[x] = _between(_times(g[x], gain) + offset, _0, _TOP)
        b[x] = _between(_times(b[x], gain) + offset, _0, _TOP)


@kernel
def _saturate(r: Array, g: Array, b: Array, factor: np.int16) -> None:
    for x in range(len(r)):
        red, green, blue = r[x], g[x], b[x]
        grey = _i(_times(red, _RED) + _times(green, _GREEN) + _times(blue, _BLUE) + 1)
        r[x] = _between(grey + _times(_i(red - grey), factor), _0, _TOP)
        g[x] = _between(grey + _times(_i(green - grey), factor), _0, _TOP)
        b[x] = _between(grey + _times(_i(blue - grey), factor), _0, _TOP)


@kernel
def _saturate_hsv(r: Array, g: Array, b: Array, factor: np.float32) -> None:
    for x in range(len(r)):
        red, green, blue = r[x], g[x], b[x]
        high = max(red, max(green, blue))
        chroma = max(_i(high - min(red, min(green, blue))), _i(1))
        most = _f(high) / _f(chroma)  # S stops at 1
        gain = _i(np.int32(_f(8192) * (factor if factor < most else most)))
        r[x] = high - _times(_i(high - red), gain)
        g[x] = high - _times(_i(high - green), gain)
        b[x] = high - _times(_i(high - blue), gain)


@kernel
def _turn_hue(r: Array, g: Array, b: Array, sixths: np.int16) -> None:
    """Rotate HSV's hue. To avoid a division, it is held as sixths of a turn times the chroma."""
    for x in range(len(r)):
        red, green, blue = r[x], g[x], b[x]
        high, low = max(red, max(green, blue)), min(red, min(green, blue))
        one = _i(high - low)
        two, three = _i(2 * one), _i(3 * one)
        hue = _i(blue - red + two) if green == high else _i(red - green + 2 * two)
        hue = _i((_i(green - blue) if red == high else hue) + _times(one, sixths))
        # This wraps it into one turn, since a negative number is large when read as unsigned.
        hue = _i(min(_u(hue), _u(hue + 2 * three)))
        hue = _i(min(_u(hue), _u(hue - 2 * three)))
        r[x] = _between(low - one + _distance(hue, three), low, high)
        g[x] = _between(low + two - _distance(hue, two), low, high)
        b[x] = _between(low + two - _distance(hue, _i(2 * two)), low, high)


@kernel
def _distance(first: np.int16, second: np.int16) -> np.int16:
    return _i(abs(_i(first - second)))
