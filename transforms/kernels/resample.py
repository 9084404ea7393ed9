"""Resampling under an affine map from output pixels to source pixels.

A map is `Affine`'s six numbers as a plain tuple. Spans are int32 [H,2]: for each output row, the
first column that is not padding, and the column after the last such column.
"""

from typing import TypeAlias

import numpy as np

from densefeed.compiled import brief_kernel, kernel
from densefeed.samples import Array
from densefeed.transforms.kernels.flow_rows import COLUMNS, blend_columns, mark_unknown, write_flow
from densefeed.transforms.kernels.rows import LANES, copy, pick, plan_picks, prefetch

Map: TypeAlias = tuple[float, ...]

# The nearest pixel is floor(x + HALF): ties go up, even after rounding errors in the map.
HALF = 0.5 + 1e-9
_UNKNOWN = np.float32(1e9)
_ZERO, _NAN = np.float32(0), np.float32(np.nan)
_BLOCK = 16

BILINEAR, NEAREST, SCATTER = range(3)
"""How flow is resampled. `SCATTER` moves each vector to the one output pixel nearest to it, as RAFT
does with sparse flow: a zoom leaves gaps, and a shrink packs the vectors closer."""


@brief_kernel
def find_spans(
    to_source: Map, size: tuple[int, int], window: tuple[int, ...], spans: Array
) -> tuple[int, int, int, int]:
    """The pixels inside `window` (top, left, height, width) whose source lies inside `size`.

    Returns the box around them, as top, left, bottom and right.
    """
    first_y, first_x, last_y, last_x = len(spans), window[1] + window[3], 0, 0
    xx, xy, x0, yx, yy, y0 = to_source
    top, left, height, width = window
    columns = left, left
    for y in range(len(spans)):
        if y == 0 or xy != 0:
            columns = _inside(xx, xy * y + x0 + HALF, size[1], left, left + width)
        start, stop = _inside(yx, yy * y + y0 + HALF, size[0], *columns)
        shown = top <= y < top + height and start < stop
        spans[y, 0], spans[y, 1] = (start, stop) if shown else (0, 0)
        if shown:
            first_y, first_x = min(first_y, y), min(first_x, start)
            last_y, last_x = y + 1, max(last_x, stop)
    return first_y, first_x, last_y, last_x


@brief_kernel
def narrow_spans(
    to_source: Map, size: tuple[int, int], window: tuple[int, ...], spans: Array
) -> None:
    """Cut `spans` down to the pixels that `find_spans` would give for another source."""
    others = np.empty_like(spans)
    find_spans(to_source, size, window, others)
    for y in range(len(spans)):
        start, stop = max(spans[y, 0], others[y, 0]), min(spans[y, 1], others[y, 1])
        spans[y, 0], spans[y, 1] = (start, stop) if start < stop else (0, 0)


@kernel
def _inside(slope: float, offset: float, length: int, start: int, stop: int) -> tuple[int, int]:
    """Narrow [start, stop) to the x for which 0 <= slope * x + offset < length."""
    if slope > 0:
        low, high = np.ceil(-offset / slope), np.ceil((length - offset) / slope)
    elif slope < 0:
        low, high = np.floor((length - offset) / slope) + 1, np.floor(-offset / slope) + 1
    else:
        return (start, stop) if 0 <= offset < length else (start, start)
    if not low < high:  # This is true for NaN too.
        return start, start
    return int(min(max(low, start), stop)), int(max(min(high, stop), start))


@kernel
def _clamped(index: float, length: int) -> int:
    return int(min(index, length - 1)) if index > 0 else 0


@kernel
def warp_nearest(source: Array, to_source: Map, spans: Array, fill: int, out: Array) -> None:
    """uint8 [h,w] to uint8 [H,W], with `fill` outside the spans."""
    xx, xy, x0, yx, yy, y0 = to_source
    height, width = source.shape
    columns = np.array([_clamped(xx * x + x0 + HALF, width) for x in range(out.shape[1])])
    first, last = columns.min(), columns.max() + 1
    plan, held = plan_picks(columns - first), -1
    ahead = 4 if yy > 0 else -4  # rows
    values, line = (
        np.empty(last - first + LANES, np.uint8),
        np.empty(len(columns) + LANES, np.uint8),
    )
    for y in range(len(out)):
        start, stop = spans[y]
        out[y, :start] = fill
        out[y, stop:] = fill
        if xy == 0 and yx == 0:
            row = _clamped(yy * y + y0 + HALF, height)
            if held != row:
                held = row
                copy(source[row, first:last], values)
                prefetch(source, (row + ahead) * width + first, last - first)
                pick(values, plan, line)
            copy(line[start:stop], out[y, start:stop])
        else:
            for x in range(start, stop):
                source_y = _clamped(yx * x + yy * y + y0 + HALF, height)
                out[y, x] = source[source_y, _clamped(xx * x + xy * y + x0 + HALF, width)]


@kernel
def warp_bilinear(source: Array, to_source: Map, spans: Array, fill: float, out: Array) -> None:
    """float32 [h,w] to [H,W], with `fill` outside the spans. Next to a `fill` in the source, which
    may be NaN, the nearest pixel is taken."""
    xx, xy, x0, yx, yy, y0 = to_source
    height, width = source.shape
    for y in range(len(out)):
        start, stop = spans[y]
        out[y, :start] = fill
        out[y, stop:] = fill
        for x in range(start, stop):
            column, row = xx * x + xy * y + x0, yx * x + yy * y + y0
            left, right, across = _taps(column, width, False)
            upper, lower, down = _taps(row, height, False)
            a, b = source[upper, left], source[upper, right]
            c, d = source[lower, left], source[lower, right]
            top, bottom = a + across * (b - a), c + across * (d - c)
            value = top + down * (bottom - top)
            if (a == fill) | (b == fill) | (c == fill) | (d == fill) | (value != value):
                value = source[_clamped(row + HALF, height), _clamped(column + HALF, width)]
            out[y, x] = value


@kernel
def _count_uses(
    shape: tuple[int, int], to_source: Map, size: tuple[int, int]
) -> tuple[Array, Array, int, int]:
    """Count how often an axis-aligned output of `size` uses each source row and column. Also
    return the start and stop of the source columns that it uses."""
    xx, _, x0, _, yy, y0 = to_source
    height, width = shape
    row_uses, column_uses = np.zeros(height, np.int64), np.zeros(width, np.int64)
    for y in range(size[0]):
        if 0 <= yy * y + y0 + HALF < height:
            row_uses[int(yy * y + y0 + HALF)] += 1
    first, last = width, 0
    start, stop = _inside(xx, x0 + HALF, width, 0, size[1])
    for x in range(start, stop):
        column = _clamped(xx * x + x0 + HALF, width)
        column_uses[column] += 1
        first, last = min(first, column), max(last, column + 1)
    return row_uses, column_uses, first, last


@kernel
def count_common(
    label: Array, to_source: Map, size: tuple[int, int], ignore: int
) -> tuple[int, int]:
    """Return the pixel count of the probably commonest class, and of all labels but `ignore`.
    This is several times faster than `count_nearest`, because its inner loop has no branches."""
    row_uses, column_uses, first, last = _count_uses(label.shape, to_source, size)
    rows = np.flatnonzero(row_uses)
    if first >= last or len(rows) == 0:
        return 0, 0
    # Boyer and Moore's vote on a grid of pixels finds the class that most of them have, if any.
    candidate, lead = ignore, 0
    for y in rows[:: len(rows) // 8 + 1]:
        for value in label[y, first : last : (last - first) // 8 + 1]:
            if value != ignore:
                if lead == 0:
                    candidate = value
                lead += 1 if value == candidate else -1
    uses, common, ignored = column_uses[first:last].astype(np.uint16), 0, 0
    for y in rows:
        common += row_uses[y] * _weight_of(candidate, label[y, first:last], uses)
        ignored += row_uses[y] * _weight_of(ignore, label[y, first:last], uses)
    labelled = row_uses.sum() * column_uses.sum() - ignored
    return (0 if candidate == ignore else common), labelled


@kernel
def _weight_of(value: int, row: Array, weights: Array) -> int:
    """The sum of the uint16 weights where `row` has `value`. It must be below 65536."""
    total, wanted = np.uint16(0), np.uint16(value)
    for x in range(len(row)):
        weight = weights[x]
        total = np.uint16(total + (weight if np.uint16(row[x]) == wanted else np.uint16(0)))
    return int(total)


@kernel
def count_nearest(label: Array, to_source: Map, size: tuple[int, int]) -> Array:
    """int64: each possible value's count in the image that `warp_nearest` would give at `size`.

    The map must neither rotate nor shear.
    """
    row_uses, column_uses, first, last = _count_uses(label.shape, to_source, size)
    uses_before = np.concatenate((np.zeros(1, np.int64), np.cumsum(column_uses)))
    counts = np.zeros(1 << 8 * label.itemsize, np.int64)
    for y in range(len(label)):
        if row_uses[y] and first < last:
            # Masks are mostly long runs, so count by runs, and skip blocks that lie inside one.
            value, run_start = label[y, first], first
            for left in range(first, last, _BLOCK):
                if left + _BLOCK > last or not _all_equal(label, y, left, value):
                    for x in range(left, min(left + _BLOCK, last)):
                        if label[y, np.uint64(x)] != value:
                            counts[value] += row_uses[y] * (uses_before[x] - uses_before[run_start])
                            value, run_start = label[y, x], x
            counts[value] += row_uses[y] * (uses_before[last] - uses_before[run_start])
    return counts


@kernel
def _all_equal(label: Array, y: int, left: int, value: int) -> bool:
    row, start = np.uint64(y), np.uint64(left)
    equal = True
    for x in range(_BLOCK):
        equal &= label[row, start + np.uint64(x)] == value
    return equal


@kernel
def warp_flow(
    source: Array,
    to_source: Map,
    motion: Map,
    drift: Map,
    mode: int,
    limit: float,
    spans: Array,
    flow: Array,
    valid: Array,
) -> None:
    """Resample flow [h,w,2], with unknown vectors marked, to `flow` [2,H,W] and `valid` [H,W].

    A source vector f becomes motion(f) + drift(x, y), using `motion`'s linear part. It is known
    if every source pixel with a weight in it is known, and both components are under `limit`.
    """
    xx, xy, x0, yx, yy, y0 = to_source
    height, width = source.shape[:2]
    count = valid.shape[1]
    padded = count + -count % (2 * COLUMNS)
    lefts, rights = np.empty(padded, np.uint32), np.empty(padded, np.uint32)
    weights, xs = np.empty(padded, np.float32), np.arange(padded).astype(np.float32)
    for x in range(padded):
        lefts[x], rights[x], weights[x] = _flow_taps(xx, x0, min(x, count - 1), width, mode)
    first = np.int64(lefts.min())
    used = np.int64(rights.max()) + 1 - first
    marked, places = np.zeros((used + 1, 2), np.float32), (lefts - first).astype(np.uint32)
    # Two source rows, resampled along x. Row r is held at r % 2, so neighbours never collide.
    # The third line is for the rows that scattering merges.
    held, lines = np.full(2, -1), np.empty((3, 2, padded), np.float32)
    ahead = 2 * width if yy > 0 else -2 * width  # how many vectors ahead to prefetch
    only_scales = motion[1] == motion[3] == 0 and drift == (0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
    f = np.float32
    for y in range(len(valid)):
        start, stop = spans[y, 0], spans[y, 1]
        if start < stop:
            upper, lower, weight = 0, 0, _ZERO
            if xy == 0 and yx == 0:
                upper, lower, weight = _flow_taps(yy, y0, y, height, mode)
                for row in (upper, lower):
                    if held[row % 2] == row:
                        continue
                    held[row % 2] = row
                    if mode == SCATTER:
                        _merge_columns(source[row], lefts, rights, weights, lines[row % 2])
                    else:
                        _mark_row(source, row, int(first), ahead, marked)
                        for x in range(0, padded, COLUMNS):
                            blend_columns(marked, places, weights, x, lines, row % 2)
            else:
                _sample_slanted(source, to_source, y, mode != BILINEAR, lines[0])
            rows = upper % 2, lower % 2
            if mode == SCATTER:
                _merge_rows(lines[rows[0]], lines[rows[1]], weight, lines[2])
                rows, weight = (2, 2), _ZERO
            u = f(motion[0]), f(motion[1]), f(drift[0]), f(drift[1] * y + drift[2])
            v = f(motion[3]), f(motion[4]), f(drift[3]), f(drift[4] * y + drift[5])
            for x in range(0, count, 2 * COLUMNS):
                if only_scales:
                    write_flow(lines, rows, weight, xs, x, u[:1], v[1:2], f(limit), flow, valid, y)
                else:
                    write_flow(lines, rows, weight, xs, x, u, v, f(limit), flow, valid, y)
        if stop - start < count:
            for outside in (slice(0, start), slice(stop, count)):
                flow[0, y, outside] = 0
                flow[1, y, outside] = 0
                valid[y, outside] = False


@kernel
def _mark_row(source: Array, row: int, first: int, ahead: int, marked: Array) -> None:
    """Copy a row from column `first` into all but the last of `marked`, with NaN for unknown."""
    count, start = len(marked) - 1, row * source.shape[1] + first
    if count < COLUMNS:
        for x, component in np.ndindex(count, 2):
            marked[x, component] = _known(source[row, first + x, component])
        return
    for block in range(0, count, COLUMNS):
        x = min(block, count - COLUMNS)  # The last block overlaps the one before it.
        mark_unknown(source, start + x, ahead, marked, x)


@kernel
def _taps(position: float, length: int, nearest: bool) -> tuple[int, int, np.float32]:
    """Return the two source pixels around `position`, and the weight of the second.

    If that weight is zero, the first pixel is returned twice, because 0 * NaN would be NaN.
    """
    first = _clamped(position + (HALF if nearest else HALF - 0.5), length)
    weight = position - first
    if nearest or not weight > 1e-9 or first == length - 1:
        return first, first, _ZERO
    return first, first + 1, np.float32(weight)


@kernel
def _flow_taps(
    step: float, offset: float, n: int, length: int, mode: int
) -> tuple[int, int, np.float32]:
    """The taps of output row or column `n`, whose source position is `step * n + offset`.

    To scatter, they are the last two source pixels that land on it, and the weight is NaN if none
    does. As in RAFT, source pixel 0 is dropped.
    """
    if mode != SCATTER:
        return _taps(step * n + offset, length, mode == NEAREST)
    edges = step * (n - 0.5) + offset, step * (n + 0.5) + offset
    last = _clamped(np.ceil(max(edges) - 1e-9) - 1, length)
    first = max(np.ceil(min(edges) - 1e-9), last - 1, 1)
    if not first <= last:
        return last, last, _NAN
    return int(first), last, _ZERO


@kernel
def _merge_columns(row: Array, lefts: Array, rights: Array, weights: Array, line: Array) -> None:
    """Take the right vector if it is known, or else the left. A weight of NaN makes it unknown."""
    for x in range(len(weights)):
        left_u, left_v = _known(row[lefts[x], 0]), _known(row[lefts[x], 1])
        right_u, right_v = row[rights[x], 0], row[rights[x], 1]
        known = (abs(right_u) <= _UNKNOWN) & (abs(right_v) <= _UNKNOWN)
        line[0, x] = (right_u if known else left_u) + weights[x]
        line[1, x] = right_v if known else left_v


@kernel
def _merge_rows(upper: Array, lower: Array, weight: np.float32, line: Array) -> None:
    """Take the lower vector if it is known, or else the upper. A weight of NaN makes it unknown."""
    for x in range(line.shape[1]):
        upper_u, upper_v, lower_u, lower_v = upper[0, x], upper[1, x], lower[0, x], lower[1, x]
        known = (lower_u == lower_u) & (lower_v == lower_v)
        line[0, x] = (lower_u if known else upper_u) + weight
        line[1, x] = lower_v if known else upper_v


@kernel
def _known(component: np.float32) -> np.float32:
    return component if abs(component) <= _UNKNOWN else _NAN


@kernel
def _sample_slanted(source: Array, to_source: Map, y: int, nearest: bool, line: Array) -> None:
    xx, xy, x0, yx, yy, y0 = to_source
    for x in range(line.shape[1]):
        left, right, across = _taps(xx * x + xy * y + x0, source.shape[1], nearest)
        upper, lower, down = _taps(yx * x + yy * y + y0, source.shape[0], nearest)
        for c in range(2):
            above, below = _known(source[upper, left, c]), _known(source[lower, left, c])
            above += across * (_known(source[upper, right, c]) - above)
            below += across * (_known(source[lower, right, c]) - below)
            line[c, x] = above + down * (below - above)
