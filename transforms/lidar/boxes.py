"""Kernels over oriented boxes and the points in them.

Points are float32 [N,C]. Boxes are float64 [G,7]: x, y, z of the centre, l, w, h, and yaw
counter-clockwise from +x. A point on a face is outside.
"""

import math
from typing import Any

import numpy as np
from numpy.random import Generator

from densefeed.compiled import brief_kernel, kernel
from densefeed.samples import Array

_CELLS = 64  # a side of the coarse grid that spares most points any test


def second_convention(boxes: Array) -> Array:
    """[...,7] boxes as SECOND has them (w before l, yaw clockwise from -y), or back again."""
    swapped = np.array(boxes[..., [0, 1, 2, 4, 3, 5, 6]], np.float64, order="C")
    swapped[..., 6] = (np.pi / 2 - swapped[..., 6]) % (2 * np.pi) - np.pi
    return swapped


def ground_corners(boxes: Array) -> Array:
    """[G,4,2]: x and y of each box's corners, counter-clockwise from the front left."""
    half = boxes[:, None, 3:5] * np.array([[1, 1], [-1, 1], [-1, -1], [1, -1]]) / 2
    corners = (half[..., 0] + 1j * half[..., 1]) * np.exp(1j * boxes[:, 6:])
    return np.stack([corners.real, corners.imag], -1) + boxes[:, None, :2]  # type: ignore[no-any-return]


def columns_of(rows: Array) -> tuple[int, ...]:
    """A tuple as long as a row. A kernel that takes it is compiled for that width, unrolled."""
    return (0,) * int(rows.shape[1])


def find_owners(points: Array, boxes: Array) -> Array:
    """int32 [N]: the first box that holds each point, or -1."""
    owners = np.full(len(points), -1, np.int32)
    if len(boxes):
        _find_owners(points, boxes, owners, columns_of(points))
    return owners


def count_points(points: Array, boxes: Array) -> Array:
    """int64 [G]: the points in each box. One that lies in two boxes counts for both."""
    return np.array([(find_owners(points, box[None]) == 0).sum() for box in boxes], np.int64)


@kernel
def _find_owners(points: Array, boxes: Array, owners: Array, columns: tuple[int, ...]) -> None:
    cos, sin = np.cos(boxes[:, 6]), np.sin(boxes[:, 6])
    reach = np.empty((len(boxes), 2))
    left = near = np.inf
    right = far = -np.inf
    for b in range(len(boxes)):
        slack = 1e-3 + 1e-6 * (abs(boxes[b, 0]) + abs(boxes[b, 1]))  # cells are found in float32
        reach[b, 0] = (abs(cos[b]) * boxes[b, 3] + abs(sin[b]) * boxes[b, 4]) / 2 + slack
        reach[b, 1] = (abs(sin[b]) * boxes[b, 3] + abs(cos[b]) * boxes[b, 4]) / 2 + slack
        near, far = min(near, boxes[b, 0] - reach[b, 0]), max(far, boxes[b, 0] + reach[b, 0])
        right, left = max(right, boxes[b, 1] + reach[b, 1]), min(left, boxes[b, 1] - reach[b, 1])
    per_x, per_y = _CELLS / (far - near), _CELLS / (right - left)
    spans = np.zeros((_CELLS * _CELLS + 1, 2), np.uint32)  # the boxes to try in a cell: from, to
    for b in range(len(boxes)):
        x, y = boxes[b, 0] - near, boxes[b, 1] - left
        for row in range(_cell((x - reach[b, 0]) * per_x), _cell((x + reach[b, 0]) * per_x) + 1):
            for at in range(_cell((y - reach[b, 1]) * per_y), _cell((y + reach[b, 1]) * per_y) + 1):
                span = spans[row * _CELLS + at]
                span[0], span[1] = span[0] if span[1] else b, b + 1
    # Two passes, of which the first is vectorised. It leaves each point's cell in its owner.
    values, step = points.reshape(-1), len(columns)
    x0, y0, rate_x, rate_y = (
        np.float32(near),
        np.float32(left),
        np.float32(per_x),
        np.float32(per_y),
    )
    for i in range(len(owners)):
        x, y = (values[i * step] - x0) * rate_x, (values[i * step + 1] - y0) * rate_y
        within = (x >= 0) & (x < np.float32(_CELLS)) & (y >= 0) & (y < np.float32(_CELLS))
        owners[i] = np.int32(x) * _CELLS + np.int32(y) if within else _CELLS * _CELLS
    for i in range(len(owners)):
        cell, owners[i] = np.uint32(owners[i]), -1
        k, end = np.uint64(spans[cell, 0]), spans[cell, 1]
        while k < end:
            dx, dy = points[i, 0] - boxes[k, 0], points[i, 1] - boxes[k, 1]
            if (
                (2 * abs(dx * cos[k] + dy * sin[k]) < boxes[k, 3])
                & (2 * abs(dy * cos[k] - dx * sin[k]) < boxes[k, 4])
                & (2 * abs(points[i, 2] - boxes[k, 2]) < boxes[k, 5])
            ):
                owners[i] = k
                break
            k += np.uint64(1)


@kernel
def _cell(place: float) -> int:
    return int(min(place, _CELLS - 1)) if place > 0 else 0


@kernel
def overlap(first: Array, second: Array) -> bool:
    """Whether two boxes' ground rectangles share any area, also where one holds the other."""
    dx, dy = second[0] - first[0], second[1] - first[1]
    if 2 * max(abs(dx), abs(dy)) > first[3] + first[4] + second[3] + second[4]:
        return False
    cos, sin = abs(math.cos(second[6] - first[6])), abs(math.sin(second[6] - first[6]))
    return not (_apart(first, second, dx, dy, cos, sin) or _apart(second, first, dx, dy, cos, sin))


@kernel
def _apart(box: Array, other: Array, dx: float, dy: float, cos: float, sin: float) -> Any:
    """Whether a line along one of the sides of `box` runs between the two."""
    along = abs(dx * math.cos(box[6]) + dy * math.sin(box[6]))
    across = abs(dy * math.cos(box[6]) - dx * math.sin(box[6]))
    return (2 * along >= box[3] + cos * other[3] + sin * other[4]) or (
        2 * across >= box[4] + sin * other[3] + cos * other[4]
    )


@brief_kernel
def admit(boxes: Array, candidates: Array, classes: Array) -> Array:
    """bool [K]: the candidates that find room, by SECOND's rule.

    One must clear the boxes, the candidates admitted so far, and the later ones of its class.
    """
    admitted = np.ones(len(candidates), np.bool_)
    for k in range(len(candidates)):
        for b in range(len(boxes)):
            admitted[k] = admitted[k] and not overlap(candidates[k], boxes[b])
        for j in range(len(candidates)):
            if admitted[k] and admitted[j] and (j < k or (j > k and classes[j] == classes[k])):
                admitted[k] = not overlap(candidates[k], candidates[j])
    return admitted


@kernel
def paste(
    points: Array,
    order: Array,
    store: Array,
    spans: Array,
    lifts: Array,
    boxes: Array,
    clear: bool,
    columns: tuple[int, ...],
) -> tuple[Array, Array, Array]:
    """Append the rows `spans[k]` (from, to) of `store` to `points`, raised by `lifts[k]`.

    `boxes` ends with the K pasted ones. Returns the points, their int32 order and their owners.
    The new points come first in the order; with `clear`, old ones in a pasted box leave it.
    """
    old, first_pasted = len(points), len(boxes) - len(spans)
    count = (spans[:, 1] - spans[:, 0]).sum()
    joined = np.empty((old + count, points.shape[1]), np.float32)
    owners, kept = np.empty(old + count, np.int32), np.empty(count + len(order), np.int32)
    _copy(points.ravel(), joined.ravel())
    _find_owners(points, boxes, owners[:old], columns)
    end = old
    for k in range(len(spans)):
        rows = store[spans[k, 0] : spans[k, 1]]
        _copy(rows.ravel(), joined[end:].ravel())
        for i in range(end, end + len(rows)):
            joined[i, 2] += lifts[k]
            owners[i], kept[i - old] = first_pasted + k, i
        end += len(rows)
    first_cleared = first_pasted if clear else len(boxes)
    for i in range(len(order)):
        kept[np.uint32(count)] = order[i]
        count += owners[np.uint32(order[i])] < first_cleared
    return joined, kept[:count], owners


@kernel
def _copy(source: Array, target: Array) -> None:
    for i in range(len(source)):  # a slice assignment takes several times as long
        target[i] = source[i]


@brief_kernel
def choose_motions(
    boxes: Array, classes: Array, shift_std: Array, turn: float, tries: int, seed: int
) -> Array:
    """float64 [G,4]: for each box the first random shift and turn that hits no other, or zeros.

    Obstacles stay, and so do boxes that overlap: they could not both keep the points they share.
    """
    placed, motions = boxes.copy(), np.zeros((len(boxes), 4))
    motion, drawn = np.empty(4), 0
    for b in range(len(boxes)):
        if classes[b] == 0 or _collides(boxes, b):
            continue
        for _ in range(tries):
            for axis in range(3):
                radius = math.sqrt(-2 * math.log(1 - _uniform(seed, drawn + axis)))
                angle = 2 * math.pi * _uniform(seed, drawn + 3 + axis)
                motion[axis] = shift_std[axis] * radius * math.cos(angle)
                placed[b, axis] = boxes[b, axis] + motion[axis]
            motion[3] = turn * (2 * _uniform(seed, drawn + 6) - 1)
            drawn += 7
            placed[b, 6] = boxes[b, 6] + motion[3]
            if not _collides(placed, b):
                _copy(motion, motions[b])
                break
        else:
            _copy(boxes[b], placed[b])
    return motions


@kernel
def _collides(boxes: Array, b: int) -> bool:
    for other in range(len(boxes)):  # noqa: SIM110 (numba has no generator expressions)
        if other != b and overlap(boxes[b], boxes[other]):
            return True
    return False


@kernel
def move_objects(points: Array, owners: Array, boxes: Array, motions: Array) -> tuple[Array, Array]:
    """The points and boxes after each box has turned about its centre and then shifted."""
    cos, sin = np.cos(motions[:, 3]), np.sin(motions[:, 3])
    moved, placed = np.empty(points.shape, np.float32), boxes.copy()
    _copy(points.ravel(), moved.ravel())
    for b in range(len(boxes)):
        for axis in range(3):
            placed[b, axis] += motions[b, axis]
        placed[b, 6] = _wrapped(boxes[b, 6] + motions[b, 3])
    for i in range(len(points)):
        if owners[i] >= 0:
            k = np.uint32(owners[i])
            dx, dy = points[i, 0] - boxes[k, 0], points[i, 1] - boxes[k, 1]
            moved[i, 0] = placed[k, 0] + dx * cos[k] - dy * sin[k]
            moved[i, 1] = placed[k, 1] + dx * sin[k] + dy * cos[k]
            moved[i, 2] += motions[k, 2]
    return moved, placed


@brief_kernel
def transform_boxes(boxes: Array, matrix: Array) -> Array:
    """The boxes under a [4,4] matrix that turns about z, mirrors x or y, scales or shifts."""
    moved = np.empty_like(boxes)
    for b in range(len(boxes)):
        x, y, z = boxes[b, 0], boxes[b, 1], boxes[b, 2]
        for axis in range(3):
            row = matrix[axis]
            moved[b, axis] = row[0] * x + row[1] * y + row[2] * z + row[3]
            moved[b, 3 + axis] = boxes[b, 3 + axis] * matrix[2, 2]
        x, y = math.cos(boxes[b, 6]), math.sin(boxes[b, 6])
        heading = matrix[1, 0] * x + matrix[1, 1] * y, matrix[0, 0] * x + matrix[0, 1] * y
        moved[b, 6] = math.atan2(*heading)
    return moved


@kernel
def _wrapped(angle: float) -> float:
    return (angle + math.pi) % (2 * math.pi) - math.pi


def draw_seed(rng: Generator) -> int:
    """For the kernels below: numpy's own draws hold the GIL, and take longer."""
    return int(rng.random() * 2**53)


@brief_kernel
def choose(pool: Array, count: int, seed: int) -> Array:
    """Up to `count` different values of `pool`, in a random order."""
    rest = pool.copy()
    for i in range(min(count, len(rest))):
        j = i + int(_uniform(seed, i) * (len(rest) - i))
        rest[i], rest[j] = rest[j], rest[i]
    return rest[:count]


@brief_kernel
def shuffled(order: Array, seed: int) -> Array:
    """A uniform permutation of `order`."""
    mixed = np.empty_like(order)
    for i in range(len(order)):
        j = np.uint32(np.int64(_uniform(seed, i) * (i + 1)))
        mixed[i] = mixed[j]
        mixed[j] = order[i]
    return mixed


@kernel
def _uniform(seed: int, number: int) -> float:
    """One number of a SplitMix64 stream, from 0 to below 1."""
    bits = np.uint64(seed) + np.uint64(number + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float(np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53)
