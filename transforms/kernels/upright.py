"""Bilinear resampling of 8-bit RGB frames under a map that neither rotates nor shears.

Such a map is separable. Each source row is split into planes and resampled along x once, and each
output row is a blend of two of those rows.
"""

import numpy as np

from densefeed.compiled import kernel
from densefeed.samples import Array
from densefeed.transforms.kernels.copying import LINE
from densefeed.transforms.kernels.rows import LANES
from densefeed.transforms.kernels.vectors import Buffer, Vector, vectorised

_PAIRS = LANES // 2  # One byte shuffle finds both source pixels of this many output columns.
_BLOCK = 32  # pixels


@kernel
def warp_upright(
    source: Array, to_source: tuple[float, ...], box: tuple[int, ...], frame: Array
) -> None:
    """Resample `source`, uint8 [h,w,3], into `box` (top, left, bottom, right) of `frame` [3,H,W].

    Positions are rounded to 1/256 of a pixel.
    """
    xx, _, x0, _, yy, y0 = to_source
    top, left, bottom, right = box
    height, width, count = source.shape[0], source.shape[1], right - left
    padded = count + -count % _BLOCK
    lefts, weights = np.empty(padded, np.int64), np.empty(padded, np.uint16)
    for x in range(padded):
        lefts[x], weights[x] = _tap(xx * (left + min(x, count - 1)) + x0, width)
    columns, starts, orders = _plan_shuffles(lefts, width)
    first, used = columns[0], len(columns)
    in_blocks = columns[-1] - first + 1 == used and used >= _BLOCK
    planes = np.empty((3, used + LANES), np.uint8)
    # Two source rows, resampled along x. Row r is held at r % 2, so neighbours never collide.
    held, lines = np.full(2, -1), np.empty((2, 3, padded), np.int16)
    ahead = 2 * width if yy > 0 else -2 * width  # how many pixels ahead to prefetch
    for y in range(top, bottom):
        upper, weight = _tap(yy * y + y0, height)
        lower = upper + (weight > 0)
        for row in range(upper, lower + 1):
            if held[row % 2] == row:
                continue
            held[row % 2] = row
            if in_blocks:
                for x in range(0, used, _BLOCK):
                    start = min(x, used - _BLOCK)
                    _split_channels(source, row * width + first + start, ahead, planes, start)
            else:  # A narrow image, or a shrink that skips columns.
                for x in range(used):
                    for channel in range(3):
                        planes[channel, x] = source[row, np.uint64(columns[x]), channel]
            for block in range(0, len(starts), 2):
                _blend_columns(planes, starts, orders, weights, block, lines, row % 2)
        for channel in range(3):
            above, below = (upper % 2 * 3 + channel) * padded, (lower % 2 * 3 + channel) * padded
            target = (channel * frame.shape[1] + y) * frame.shape[2] + left
            for x in range(0, count, _BLOCK):
                _blend_rows(lines, above + x, below + x, weight, frame, target + x, count - x)


@kernel
def _tap(position: float, length: int) -> tuple[int, int]:
    """The pixel at or before `position`, and the next one's weight in 256ths."""
    fixed = int(256 * min(position, length - 1) + 0.5) if position > 0 else 0
    return fixed >> 8, fixed & 255


@kernel
def _plan_shuffles(lefts: Array, width: int) -> tuple[Array, Array, Array]:
    """Plan how to fetch the source column in `lefts`, and the next one, for each output column.

    The caller packs the needed source columns into one row. A block of `_PAIRS` output columns then
    reads at most `LANES` consecutive values of that row, which takes one byte shuffle.

    Returns the needed source columns in ascending order, each block's start in the packed row, and
    uint8 [N,2]: the offsets of each output column's two source pixels from its block's start.
    """
    first = lefts.min()
    needed = np.zeros(lefts.max() - first + 2, np.int64)
    for column in lefts:
        needed[column - first] = needed[min(column + 1, width - 1) - first] = 1
    places = np.cumsum(needed) - 1
    starts, orders = np.empty(len(lefts) // _PAIRS, np.uint32), np.empty((len(lefts), 2), np.uint8)
    for block in range(len(starts)):
        x = block * _PAIRS
        starts[block] = start = places[min(lefts[x], lefts[x + _PAIRS - 1]) - first]
        for n in range(x, x + _PAIRS):
            orders[n, 0] = places[lefts[n] - first] - start
            orders[n, 1] = places[lefts[n] + 1 - first] - start
    return first + np.flatnonzero(needed), starts, orders


@vectorised
def _split_channels(
    source: Buffer, pixel: Vector, ahead: Vector, planes: Buffer, x: Vector
) -> None:
    """Copy a block of RGB pixels to column `x` of three planes."""
    values = source.load(pixel * 3, 3 * _BLOCK)
    for offset in range(0, 3 * _BLOCK, LINE):
        source.prefetch((pixel + ahead) * 3 + offset)
    for channel in range(3):
        planes.store(planes.stride(0) * channel + x, values.take(range(channel, 3 * _BLOCK, 3)))


@vectorised
def _blend_columns(
    planes: Buffer,
    starts: Buffer,
    orders: Buffer,
    weights: Buffer,
    block: Vector,
    lines: Buffer,
    line: Vector,
) -> None:
    """Resample two blocks of `_PAIRS` columns along x. The results are pixel values times 64."""
    x = block * _PAIRS
    weight = weights.load(x, 2 * _PAIRS)
    # Read as one uint16, two neighbouring pixels are pair = left + 256 * right. Modulo 2^16,
    # pair * of_pair + right * of_right then equals left * (256 - weight) + right * weight.
    of_pair, of_right = weight * -1 + 256, weight * 257
    shuffles = [(starts.load(block + n), orders.load((block + n) * LANES, LANES)) for n in (0, 1)]
    for channel in range(3):
        plane = planes.stride(0) * channel
        first, second = (planes.look_up(plane + at, order) for at, order in shuffles)
        pairs = first.join(second).view(np.uint16)
        blended = (pairs * of_pair + (pairs >> 8) * of_right) >> 2
        lines.store((line * 3 + channel) * lines.stride(1) + x, blended)


@vectorised
def _blend_rows(
    lines: Buffer,
    above: Vector,
    below: Vector,
    weight: Vector,
    frame: Buffer,
    target: Vector,
    room: Vector,
) -> None:
    """Blend a block of two `lines` into `frame`. `weight` is the lower line's, in 256ths."""
    upper, lower = lines.load(above, _BLOCK), lines.load(below, _BLOCK)
    # The factors 2 and 128 keep both operands in 16 bits, and make `rise >> 16` divide by 256.
    rise = ((lower - upper) * 2).astype(np.int32) * (weight * 128).astype(np.int16).repeat(_BLOCK)
    frame.prefetch(target + frame.stride(1))
    frame.store(target, (upper + (rise >> 16) + 32) >> 6, room)
