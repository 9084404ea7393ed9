"""Moves points through warps, and samples arrays at them.

Points are float32 [2,N]: x, and then y. A field is float32 [2,h,w], each pixel's displacement.
"""

from typing import Any, TypeAlias

import numpy as np

from densefeed.compiled import kernel
from densefeed.samples import Array
from densefeed.transforms.kernels.resample import HALF, Map, _clamped, _known, _taps

_Real: TypeAlias = float | np.float32

_f = np.float32
_FAR = _f(1e6)
_NEWTON_STEPS = 40
_TOLERANCE = 2e-3  # pixels


@kernel
def move(points: Array, change: Map) -> None:
    """Map the points in place by an affine map."""
    xx, xy, x0, yx, yy, y0 = change
    xs, ys = points[0], points[1]
    for i in range(len(xs)):
        x, y = xs[i], ys[i]
        xs[i], ys[i] = xx * x + xy * y + x0, yx * x + yy * y + y0


@kernel
def project(points: Array, matrix: Map) -> None:
    """Map the points in place by a 3x3 matrix. Points beyond its horizon become NaN."""
    xx, xy, x0, yx, yy, y0, wx, wy, w0 = matrix
    xs, ys = points[0], points[1]
    for i in range(len(xs)):
        x, y = xs[i], ys[i]
        depth = wx * x + wy * y + w0
        scale = 1 / depth if depth > 0 else np.nan
        xs[i], ys[i] = (xx * x + xy * y + x0) * scale, (yx * x + yy * y + y0) * scale


@kernel
def hide_outside(points: Array, size: tuple[int, int], shown: Array) -> None:
    """Clear `shown` [N] where a point's nearest pixel is outside `size`.

    A coordinate that is NaN or huge is replaced by a finite one far outside the image.
    """
    xs, ys, low = points[0], points[1], _f(-0.5)
    right, bottom = _f(size[1] - 0.5), _f(size[0] - 0.5)
    for i in range(len(xs)):
        x, y = xs[i], ys[i]
        shown[i] &= (x >= low) & (x < right) & (y >= low) & (y < bottom)
        xs[i], ys[i] = x if abs(x) < _FAR else -_FAR, y if abs(y) < _FAR else -_FAR


@kernel
def nearest(points: Array, size: tuple[int, int]) -> Array:
    """intp [N]: the flat index of each point's nearest pixel. The points must be finite."""
    xs, ys, width = points[0], points[1], np.int32(size[1])
    right, bottom = _f(size[1] - 1), _f(size[0] - 1)
    index = np.empty(len(xs), np.intp)
    for i in range(len(xs)):
        column = np.int32(_f(min(max(xs[i], _f(0)), right) + _f(0.5)))
        row = np.int32(_f(min(max(ys[i], _f(0)), bottom) + _f(0.5)))
        index[i] = np.int64(row) * width + column
    return index


@kernel
def _cell(position: float, length: int) -> tuple[int, int, float]:
    """The two pixels around `position`, and the second one's weight.

    Outside the image, both are the pixel at its edge.
    """
    first = _clamped(position, length)
    if 0 <= position < length - 1:
        return first, first + 1, position - first
    return first, first, 0.0


@kernel
def _blend(
    a: _Real, b: _Real, c: _Real, d: _Real, across: _Real, down: _Real
) -> tuple[Any, Any, Any]:
    """The value between four pixels, and its slopes along x and y."""
    top, bottom = a + across * (b - a), c + across * (d - c)
    return top + down * (bottom - top), (b - a) + down * (d - c - b + a), bottom - top


@kernel
def displace(points: Array, field: Array) -> None:
    """Add the field to the points. A point outside the field gets the nearest edge's value."""
    height, width = field.shape[1:]
    for i in range(points.shape[1]):
        x, y = points[0, i], points[1, i]
        left, right, across = _cell(x, width)
        upper, lower, down = _cell(y, height)
        for axis in range(2):
            a, b = field[axis, upper, left], field[axis, upper, right]
            c, d = field[axis, lower, left], field[axis, lower, right]
            value = _blend(a, b, c, d, across, down)[0]
            if value != value:
                value = field[axis, _clamped(y + HALF, height), _clamped(x + HALF, width)]
            points[axis, i] += value


@kernel
def undo_displace(points: Array, field: Array, guesses: Array, confined: bool) -> None:
    """Invert `displace` by Newton's method. A point for which that fails becomes NaN.

    `guesses` [2,N] are rough displacements of the results, or NaN. If `confined`, only results
    within the field's edges count.
    """
    height, width = field.shape[1:]
    last_u = last_v = 0.0  # Without a guess, start from the previous point's displacement.
    for i in range(points.shape[1]):
        goal_x, goal_y = points[0, i], points[1, i]
        points[0, i] = points[1, i] = np.nan
        if guesses[0, i] == guesses[0, i]:
            last_u, last_v = guesses[0, i], guesses[1, i]
        x, y = goal_x - last_u, goal_y - last_v
        best, step_x, step_y = np.inf, 0.0, 0.0
        for _ in range(_NEWTON_STEPS if x == x and y == y else 0):
            if confined:
                x, y = min(max(x, 0.0), width - 1.001), min(max(y, 0.0), height - 1.001)
            left, right, across = _cell(x, width)
            upper, lower, down = _cell(y, height)
            a, b = field[0, upper, left], field[0, upper, right]
            u, ux, uy = _blend(a, b, field[0, lower, left], field[0, lower, right], across, down)
            a, b = field[1, upper, left], field[1, upper, right]
            v, vx, vy = _blend(a, b, field[1, lower, left], field[1, lower, right], across, down)
            miss_x, miss_y = goal_x - x - u, goal_y - y - v
            miss, area = abs(miss_x) + abs(miss_y), (1 + ux) * (1 + vy) - uy * vx
            if miss < best and area > 0:
                best = miss
                step_x = ((1 + vy) * miss_x - uy * miss_y) / area
                step_y = ((1 + ux) * miss_y - vx * miss_x) / area
                x, y = x + step_x, y + step_y
                if abs(step_x) + abs(step_y) < _TOLERANCE:
                    points[0, i], points[1, i], last_u, last_v = x, y, u, v
                    break
            else:  # The step was too long, so take half of it back.
                step_x, step_y = step_x / 2, step_y / 2
                x, y = x - step_x, y - step_y


@kernel
def mark_folds(field: Array, folded: Array) -> None:
    """Set `folded`, bool [h,w], at the input pixels that the warped output shows more than once.

    They are the pixels that a cell of the field shows mirrored.
    """
    u, v, (height, width) = field[0], field[1], folded.shape
    for y in range(len(u) - 1):
        for x in range(u.shape[1] - 1):
            xs = x + u[y, x], x + 1 + u[y, x + 1], x + u[y + 1, x], x + 1 + u[y + 1, x + 1]
            ys = y + v[y, x], y + v[y, x + 1], y + 1 + v[y + 1, x], y + 1 + v[y + 1, x + 1]
            if (xs[3] - xs[0]) * (ys[2] - ys[1]) <= (ys[3] - ys[0]) * (xs[2] - xs[1]):
                top, bottom = _clamped(min(ys), height), _clamped(max(ys) + 1, height)
                left, right = _clamped(min(xs), width), _clamped(max(xs) + 1, width)
                folded[top : bottom + 1, left : right + 1] = True


@kernel
def sample_bilinear(source: Array, points: Array, fill: float, out: Array) -> None:
    """float32 [h,w] to [H,W]. Next to a `fill`, which may be NaN, the nearest pixel is taken."""
    height, width = source.shape
    for i in range(out.size):
        x, y = points[0, i], points[1, i]
        left, right, across = _taps(x, width, False)
        upper, lower, down = _taps(y, height, False)
        a, b = source[upper, left], source[upper, right]
        c, d = source[lower, left], source[lower, right]
        value = _blend(a, b, c, d, across, down)[0]
        if (a == fill) | (b == fill) | (c == fill) | (d == fill) | (value != value):
            value = source[_clamped(y + HALF, height), _clamped(x + HALF, width)]
        out.flat[i] = value


@kernel
def _flow_taps(position: float, length: int, by_nearest: bool) -> tuple[int, int, np.float32]:
    """Like `_taps`, but the outermost half pixel continues the slope of the last two pixels.

    Repeating the last vector there would be wrong by up to half of that slope.
    """
    if by_nearest or length == 1 or -_TOLERANCE < position < length - 1 + _TOLERANCE:
        return _taps(position, length, by_nearest)
    if position < 0:
        return 0, 1, _f(max(position, -0.5))
    return length - 2, length - 1, _f(min(position - (length - 2), 1.5))


@kernel
def add_flow(points: Array, flow: Array, by_nearest: bool) -> None:
    """Move the points by `flow` [h,w,2]. They become NaN where it is unknown."""
    for i in range(points.shape[1]):
        left, right, across = _flow_taps(points[0, i], flow.shape[1], by_nearest)
        upper, lower, down = _flow_taps(points[1, i], flow.shape[0], by_nearest)
        for axis in range(2):
            a, b = _known(flow[upper, left, axis]), _known(flow[upper, right, axis])
            c, d = _known(flow[lower, left, axis]), _known(flow[lower, right, axis])
            points[axis, i] += _blend(a, b, c, d, across, down)[0]


@kernel
def enclose(shown: Array, window: tuple[int, ...], spans: Array) -> None:
    """Set each row's span from its first to its last `shown` pixel, bool [H,W], inside `window`."""
    top, left, height, width = window
    spans[:] = 0
    for y in range(max(top, 0), min(top + height, len(shown))):
        start, stop = max(left, 0), min(left + width, shown.shape[1])
        while start < stop and not shown[y, start]:
            start += 1
        while start < stop and not shown[y, stop - 1]:
            stop -= 1
        if start < stop:
            spans[y, 0], spans[y, 1] = start, stop


@kernel
def mix_rows(weights: Array, rows: Array, out: Array) -> None:
    """The float32 matrix product of `weights`, which are mostly zero, and `rows`."""
    for y in range(len(out)):
        line = out[y]
        line[:] = 0
        for number, weight in enumerate(weights[y]):
            if weight != 0:
                row = rows[number]
                for x in range(len(line)):
                    line[x] += weight * row[x]


@kernel
def split_rgba(pixels: Array, frame: Array) -> None:
    """Copy the colours of uint8 [H,W,4] into the planar `frame` [3,H,W]."""
    rows = pixels.reshape(len(pixels), -1)
    for y in range(len(rows)):
        row, r, g, b = rows[y], frame[0, y], frame[1, y], frame[2, y]
        for x in range(len(r)):
            r[x], g[x], b[x] = row[4 * x], row[4 * x + 1], row[4 * x + 2]
