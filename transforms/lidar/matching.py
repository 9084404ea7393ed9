"""Kernels that match anchors with boxes, scoring only the anchors near each box.

Anchors lie on a map [K,H,W] of kinds (class, size and yaw), rows (y) and columns (x). Their
rectangles are separable: `spans_x` is float32 [K,W,2] and `spans_y` [K,H,2], each low and high.
Column 3 of a box lies along x at yaw 0, so SECOND's convention works as well as ours.
"""

import math

import numpy as np

from densefeed.compiled import kernel
from densefeed.samples import Array


@kernel
def mask_anchors(
    coords: Array, grid_x: int, grid_y: int, cells_x: Array, cells_y: Array, least: int, mask: Array
) -> None:
    """Write bool [A] `mask`: whether an anchor's cells hold `least` of the voxels at `coords`.

    As in SECOND, the lowest row and column of an anchor's cells do not count.
    """
    sums = np.zeros((grid_y, grid_x), np.int32)
    for v in range(len(coords)):
        sums[coords[v, 1], coords[v, 2]] += 1
    for y in range(1, grid_y):
        row, previous = sums[y], sums[y - 1]
        for x in range(grid_x):
            row[x] += previous[x]
    rows, columns = cells_y.shape[1], cells_x.shape[1]
    band = np.empty(grid_x, np.int32)
    for kind in range(len(cells_x)):
        ends = cells_x[kind]
        for y in range(rows):
            low, high = sums[cells_y[kind, y, 0]], sums[cells_y[kind, y, 1]]
            total = np.int32(0)
            for x in range(grid_x):
                total += high[x] - low[x]
                band[x] = total
            out = mask[(kind * rows + y) * columns :]
            for x in range(columns):
                out[x] = band[ends[x, 1]] - band[ends[x, 0]] >= least


@kernel
def assign(
    anchors: Array,
    spans_x: Array,
    spans_y: Array,
    kind_classes: Array,
    thresholds: Array,
    mask: Array,
    boxes: Array,
    classes: Array,
    weights: Array,
    direction: tuple[int, float],
    out: tuple[Array, Array, Array, Array],
) -> None:
    """Write `out`: labels int32 [A], codes float32 [A,7], directions uint8, importance float32.

    `thresholds` is float32 [K,2], matched and unmatched. `direction` is the bins and their offset.
    """
    labels, codes, directions, importance = out
    for a in range(len(labels)):
        labels[a], importance[a] = np.int32(mask[a]) - 1, mask[a]
    codes.reshape(-1)[:] = 0
    directions[:] = 0
    best, owner = np.zeros(len(labels), np.float32), np.empty(len(labels), np.int32)
    highest = np.zeros(len(boxes), np.float32)
    rows, columns = spans_y.shape[1], spans_x.shape[1]
    bins, offset = direction

    # The first round finds each anchor's best box and each box's best score; the second labels.
    for labelling in (False, True):
        for b in range(len(boxes)):
            x0, y0, x1, y1 = _snapped(boxes[b])
            area = (x1 - x0) * (y1 - y0)
            for kind in range(len(kind_classes)):
                if kind_classes[kind] != classes[b]:
                    continue
                matched, unmatched = thresholds[kind]
                first, last = _touching(spans_x[kind], x0, x1)
                for y in range(*_touching(spans_y[kind], y0, y1)):
                    low, high = spans_y[kind, y, 0], spans_y[kind, y, 1]
                    tall = min(y1, high) - max(y0, low)
                    for x in range(first, last):
                        a = (kind * rows + y) * columns + x
                        if not mask[a]:
                            continue
                        left, right = spans_x[kind, x, 0], spans_x[kind, x, 1]
                        shared = (min(x1, right) - max(x0, left)) * tall
                        own = np.float64(right - left) * np.float64(high - low)
                        score = np.float32(shared / (own + area - shared))
                        if not score > 0:
                            continue
                        if not labelling:
                            highest[b] = max(highest[b], score)
                            if score > best[a]:
                                best[a], owner[a] = score, b
                        elif score == highest[b] or best[a] >= matched:
                            box = boxes[owner[a]]
                            labels[a] = classes[b]
                            importance[a] = weights[owner[a]] if best[a] >= matched else 1
                            _encode(box, anchors[a], codes[a])
                            turn = (box[6] - offset) % (2 * math.pi)
                            directions[a] = min(turn * bins / (2 * math.pi), bins - 1)
                        elif best[a] >= unmatched and labels[a] == 0:
                            labels[a] = -1


@kernel
def _snapped(box: Array) -> tuple[float, float, float, float]:
    """The box's ground rectangle, turned to the nearest axis: lowest x and y, highest x and y."""
    crosswise = abs(box[6] - np.floor(box[6] / math.pi + 0.5) * math.pi) > math.pi / 4
    dx, dy = (box[4] / 2, box[3] / 2) if crosswise else (box[3] / 2, box[4] / 2)
    return box[0] - dx, box[1] - dy, box[0] + dx, box[1] + dy


@kernel
def _touching(spans: Array, low: float, high: float) -> tuple[int, int]:
    """The run of ascending spans that overlap `low` to `high`: from, to."""
    first = 0
    while first < len(spans) and not spans[first, 1] > low:
        first += 1
    last = first
    while last < len(spans) and spans[last, 0] < high:
        last += 1
    return first, last


@kernel
def encode(boxes: Array, anchors: Array) -> Array:
    """float32 [N,7] codes of float64 [N,7] boxes against float32 [N,7] anchors."""
    codes = np.empty((len(boxes), 7), np.float32)
    for i in range(len(boxes)):
        _encode(boxes[i], anchors[i], codes[i])
    return codes


@kernel
def _encode(box: Array, anchor: Array, code: Array) -> None:
    diagonal = math.hypot(anchor[3], anchor[4])
    for axis in range(3):
        code[axis] = (box[axis] - anchor[axis]) / (anchor[5] if axis == 2 else diagonal)
        code[3 + axis] = math.log(box[3 + axis] / anchor[3 + axis])
    code[6] = box[6] - anchor[6]
