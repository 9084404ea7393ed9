"""Kernels that match anchors with boxes, scoring only the anchors near each box.

Anchors lie on a map [K,H,W] of kinds (class, size and yaw), rows (y) and columns (x). Their
rectangles are separable: `spans_x` is float32 [K,W,2] and `spans_y` [K,H,2], each low and high.
Column 3 of a box lies along x at yaw 0, so SECOND's convention works as well as ours.
"""

import math

import numpy as np

from densefeed.compiled import kernel
from densefeed.samples import Array

_CLEAR, _SCORE, _LABEL = range(3)  # the rounds over the anchors near each box


@kernel
def mask_anchors(coords: Array, over_x: Array, over_y: Array, least: int, mask: Array) -> None:
    """Write bool [K,H,W] `mask`: whether an anchor lies over `least` of the voxels at `coords`.

    `over_x` is uint32 [K,cells,2]: the columns, from and to, whose anchors lie over each cell.
    """
    kinds, rows, columns = mask.shape
    for kind in range(kinds):
        # Each voxel marks the corners of its block of anchors; summing up fills the block in.
        marks = np.zeros((rows + 1, columns + 1), np.int32)
        for v in range(len(coords)):
            row, column = np.uint32(coords[v, 1]), np.uint32(coords[v, 2])
            top, bottom = over_y[kind, row, 0], over_y[kind, row, 1]
            left, right = over_x[kind, column, 0], over_x[kind, column, 1]
            marks[top, left] += 1
            marks[top, right] -= 1
            marks[bottom, left] -= 1
            marks[bottom, right] += 1
        sums = np.zeros(columns, np.int32)
        for y in range(rows):
            for x in range(columns):
                sums[x] += marks[y, x]
            total = 0
            for x in range(columns):
                total += sums[x]
                mask[kind, y, x] = total >= least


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
    """Enter the boxes into `out`, which holds the background's targets.

    `out` is labels int32 [A], codes float32 [A,7], directions uint8 [A], importance float32 [A].
    `thresholds` is float32 [K,2], matched and unmatched. `direction` is the bins and their offset.
    """
    labels, codes, directions, importance = out
    best, owner = np.empty(len(labels), np.float32), np.empty(len(labels), np.int32)
    highest = np.zeros(len(boxes), np.float32)
    rows, columns = spans_y.shape[1], spans_x.shape[1]
    bins, offset = direction

    for task in (_CLEAR, _SCORE, _LABEL):
        for b in range(len(boxes)):
            x0, y0, x1, y1 = _snapped(boxes[b])
            area = (x1 - x0) * (y1 - y0)
            for kind in range(len(kind_classes)):
                if kind_classes[kind] != classes[b]:
                    continue
                matched, unmatched = thresholds[kind]
                first, last = _touching(spans_x[kind], x0, x1)
                for y in range(*_touching(spans_y[kind], y0, y1)):
                    start = (kind * rows + y) * columns
                    if task == _CLEAR:
                        for x in range(first, last):
                            best[np.uint32(start + x)] = 0
                        continue
                    low, high = spans_y[kind, y, 0], spans_y[kind, y, 1]
                    tall = min(y1, high) - max(y0, low)
                    for x in range(first, last):
                        a = np.uint32(start + x)
                        if not mask[a] or (task == _LABEL and best[a] < min(unmatched, highest[b])):
                            continue
                        left, right = spans_x[kind, x, 0], spans_x[kind, x, 1]
                        shared = (min(x1, right) - max(x0, left)) * tall
                        own = np.float64(right - left) * np.float64(high - low)
                        score = np.float32(shared / (own + area - shared))
                        if not score > 0:
                            continue
                        if task == _SCORE:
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
    first, beyond = 0, len(spans)
    while first < beyond:
        middle = (first + beyond) // 2
        first, beyond = (first, middle) if spans[middle, 1] > low else (middle + 1, beyond)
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
