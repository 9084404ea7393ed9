"""Kernels that match anchors with boxes, scoring only the anchors near each box.

Anchors lie on a map [K,H,W] of kinds (class, size and yaw), rows (y) and columns (x). Their
rectangles are separable: `spans_x` is float32 [K,W,2] and `spans_y` [K,H,2], each low and high.
Column 3 of a box lies along x at yaw 0, so SECOND's convention works as well as ours.
"""

import math

import numpy as np

from densefeed.compiled import kernel
from densefeed.samples import Array
from densefeed.transforms.lidar.scene import Bounds, inside
from densefeed.transforms.lidar.streaming import fill_background


@kernel
def mask_anchors(coords: Array, over_x: Array, over_y: Array, least: int, mask: Array) -> None:
    """Write bool [K,H,W] `mask`: whether an anchor covers at least `least` voxels at `coords`.

    `over_x` is uint32 [K,cells,2]: for each cell, the range of columns whose anchors cover it.
    """
    kinds, rows, columns = mask.shape
    mask.fill(False)
    for kind in range(kinds):
        # Each voxel marks the corners of its block of anchors, and cumulative sums fill the block.
        marks = np.zeros((rows + 1, columns + 1), np.int32)
        for v in range(len(coords)):
            row, column = np.uint32(coords[v, 1]), np.uint32(coords[v, 2])
            top, bottom = over_y[kind, row, 0], over_y[kind, row, 1]
            left, right = over_x[kind, column, 0], over_x[kind, column, 1]
            marks[top, left] += 1
            marks[top, right] -= 1
            marks[bottom, left] -= 1
            marks[bottom, right] += 1
        sums = np.zeros(columns + 1, np.int32)
        for y in range(rows):
            # Summing along x cannot be vectorised, so it is kept between the outermost marks.
            first, last, total = np.int32(columns), np.int32(0), 0
            for x in range(columns + 1):
                sums[x] += marks[y, x]
                first = min(first, np.int32(x if sums[x] else columns))
                last = max(last, np.int32(x if sums[x] else 0))
            for x in range(np.uint64(first), np.uint64(last)):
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
    bounds: Bounds,
    direction: tuple[int, float],
    out: tuple[Array, Array, Array, Array],
) -> None:
    """Write all of `out`, from the boxes whose centres are within `bounds`.

    `out` is labels int32 [A], codes float32 [A,7], directions uint8 [A], importance float32 [A].
    `thresholds` is float32 [K,2]: the IoU from which an anchor is matched, and the IoU below which
    it is background. `direction` is the number of direction bins, and their offset in radians.
    """
    labels, codes, directions, importance = out
    bins, offset = direction
    classes = classes * inside(boxes, bounds, 2)
    fill_background(mask, out)
    pairs, scores, highest = _score(spans_x, spans_y, kind_classes, mask, boxes, classes)
    floor = thresholds[:, 1].min()  # A lower IoU matters only if it is a box's highest.
    for b in range(len(boxes)):
        floor = min(floor, highest[b]) if highest[b] > 0 else floor
    relevant = np.flatnonzero(scores >= floor)

    best, owner = np.empty(len(labels), np.float32), np.empty(len(labels), np.int32)
    for n in relevant:
        best[pairs[n, 0]] = 0
    for n in relevant:
        if scores[n] > best[pairs[n, 0]]:
            best[pairs[n, 0]], owner[pairs[n, 0]] = scores[n], pairs[n, 1]
    for n in relevant:
        a, b = pairs[n, 0], pairs[n, 1]
        kind = a // (len(labels) // len(kind_classes))
        matched = best[a] >= thresholds[kind, 0]
        if matched or scores[n] == highest[b]:
            labels[a], importance[a] = classes[b], weights[owner[a]] if matched else 1
            _encode(boxes, owner[a], anchors, codes, a)
            turn = (boxes[owner[a], 6] - offset) % (2 * math.pi)
            directions[a] = min(turn * bins / (2 * math.pi), bins - 1)
        elif best[a] >= thresholds[kind, 1] and labels[a] == 0:
            labels[a] = -1


@kernel
def _score(
    spans_x: Array, spans_y: Array, kind_classes: Array, mask: Array, boxes: Array, classes: Array
) -> tuple[Array, Array, Array]:
    """Return candidate (anchor, box) pairs as uint32 [P,2], their IoUs, and each box's best IoU."""
    near, room = np.zeros((len(boxes), len(kind_classes), 4), np.int64), 0
    for b in range(len(boxes)):
        x0, y0, x1, y1 = _snapped(boxes, b)
        for kind in range(len(kind_classes)):
            if kind_classes[kind] == classes[b]:
                near[b, kind, 0], near[b, kind, 1] = left, right = _touching(spans_x, kind, x0, x1)
                near[b, kind, 2], near[b, kind, 3] = low, high = _touching(spans_y, kind, y0, y1)
                room += (right - left) * (high - low)
    pairs, scores = np.empty((room, 2), np.uint32), np.empty(room, np.float32)
    highest, count = np.zeros(len(boxes), np.float32), np.uint64(0)
    for b in range(len(boxes)):
        x0, y0, x1, y1 = _snapped(boxes, b)
        area, top = (x1 - x0) * (y1 - y0), np.float32(0)
        for kind in range(len(kind_classes)):
            for y in range(near[b, kind, 2], near[b, kind, 3]):
                start = np.uint64((kind * spans_y.shape[1] + y) * spans_x.shape[1])
                low, high = spans_y[kind, y, 0], spans_y[kind, y, 1]
                tall = min(y1, high) - max(y0, low)
                for x in range(np.uint64(near[b, kind, 0]), np.uint64(near[b, kind, 1])):
                    left, right = spans_x[kind, x, 0], spans_x[kind, x, 1]
                    shared = (min(x1, right) - max(x0, left)) * tall
                    own = np.float64(right - left) * np.float64(high - low)
                    score = np.float32(shared / (own + area - shared))
                    if mask[start + x] and score > 0:
                        pairs[count, 0], pairs[count, 1], scores[count] = start + x, b, score
                        top, count = max(top, score), count + np.uint64(1)
        highest[b] = top
    return pairs[:count], scores[:count], highest


@kernel
def _snapped(boxes: Array, b: int) -> tuple[float, float, float, float]:
    """A box's ground rectangle, turned to the nearest axis: lowest x and y, highest x and y."""
    x, y, length, width, yaw = boxes[b, 0], boxes[b, 1], boxes[b, 3], boxes[b, 4], boxes[b, 6]
    crosswise = abs(yaw - np.floor(yaw / math.pi + 0.5) * math.pi) > math.pi / 4
    dx, dy = (width / 2, length / 2) if crosswise else (length / 2, width / 2)
    return x - dx, y - dy, x + dx, y + dy


@kernel
def _touching(spans: Array, kind: int, low: float, high: float) -> tuple[int, int]:
    """The start and stop index of the ascending spans that overlap `low` to `high`."""
    first, beyond = 0, spans.shape[1]
    while first < beyond:
        middle = (first + beyond) // 2
        first, beyond = (first, middle) if spans[kind, middle, 1] > low else (middle + 1, beyond)
    last = first
    while last < spans.shape[1] and spans[kind, last, 0] < high:
        last += 1
    return first, last


@kernel
def encode(boxes: Array, anchors: Array) -> Array:
    """float32 [N,7] codes of float64 [N,7] boxes against float32 [N,7] anchors."""
    codes = np.empty((len(boxes), 7), np.float32)
    for i in range(len(boxes)):
        _encode(boxes, i, anchors, codes, i)
    return codes


@kernel
def _encode(boxes: Array, b: int, anchors: Array, codes: Array, a: int) -> None:
    diagonal = math.hypot(anchors[a, 3], anchors[a, 4])
    for axis in range(3):
        scale = anchors[a, 5] if axis == 2 else diagonal
        codes[a, axis] = (boxes[b, axis] - anchors[a, axis]) / scale
        codes[a, 3 + axis] = math.log(boxes[b, 3 + axis] / anchors[a, 3 + axis])
    codes[a, 6] = boxes[b, 6] - anchors[a, 6]
