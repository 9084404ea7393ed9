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
from densefeed.transforms.kernels.copying import copy_values
from densefeed.transforms.lidar.point_rows import check_order, split

_RUN = 64
_BITS_OF_ONE = np.float64(1).view(np.uint64)
_FARTHEST = np.float32(1 << 30)


def second_convention(boxes: Array) -> Array:
    """Convert [...,7] boxes to or from SECOND's convention: w before l, yaw clockwise from -y."""
    swapped = np.array(boxes[..., [0, 1, 2, 4, 3, 5, 6]], np.float64, order="C")
    swapped[..., 6] = (np.pi / 2 - swapped[..., 6]) % (2 * np.pi) - np.pi
    return swapped


def ground_corners(boxes: Array) -> Array:
    """[G,4,2]: x and y of each box's corners, counter-clockwise from the front left."""
    half = boxes[:, None, 3:5] * np.array([[1, 1], [-1, 1], [-1, -1], [1, -1]]) / 2
    corners = (half[..., 0] + 1j * half[..., 1]) * np.exp(1j * boxes[:, 6:])
    return np.stack([corners.real, corners.imag], -1) + boxes[:, None, :2]  # type: ignore[no-any-return]


def columns_of(rows: Array) -> tuple[int, ...]:
    """A tuple with one entry per column, so that numba compiles an unrolled kernel per width."""
    return (0,) * int(rows.shape[1])


def find_owners(points: Array, boxes: Array) -> Array:
    """int32 [N]: the first box that holds each point, or -1."""
    owners = np.empty(len(points), np.int32)
    _find_owners(np.ascontiguousarray(points, np.float32), boxes, owners, columns_of(points))
    return owners


def count_points(points: Array, boxes: Array) -> Array:
    """int64 [G]: the number of points in each box. A point in two boxes counts for both."""
    return np.array([(find_owners(points, box[None]) == 0).sum() for box in boxes], np.int64)


@kernel
def _find_owners(points: Array, boxes: Array, owners: Array, columns: tuple[int, ...]) -> None:
    """Test blocks of consecutive points, because such a block of a scan is near few boxes."""
    cos, sin, reach = np.cos(boxes[:, 6]), np.sin(boxes[:, 6]), np.empty((len(boxes), 4), np.int32)
    for b in range(len(boxes)):
        along, across = abs(cos[b]) / 2, abs(sin[b]) / 2
        for axis in range(2):
            half = along * boxes[b, 3 + axis] + across * boxes[b, 4 - axis] + 1e-3
            reach[b, 2 * axis] = _cell(np.float32(boxes[b, axis] - half))
            reach[b, 2 * axis + 1] = _cell(np.float32(boxes[b, axis] + half))
    planes, found = np.empty((3, _RUN), np.float32), np.empty(_RUN, np.int32)
    for first in range(0, len(points), _RUN):
        count = split(points, first, planes, columns)
        near = right = np.int32(_FARTHEST)
        far = left = np.int32(-_FARTHEST)
        for i in range(count):
            row, column, found[i] = _cell(planes[0, i]), _cell(planes[1, i]), -1
            near, far = min(near, row), max(far, row)
            right, left = min(right, column), max(left, column)
        for b in range(len(boxes) - 1, -1, -1):
            if (
                (reach[b, 0] > far)
                | (reach[b, 1] < near)
                | (reach[b, 2] > left)
                | (reach[b, 3] < right)
            ):
                continue
            x, y, z, c, s = boxes[b, 0], boxes[b, 1], boxes[b, 2], cos[b], sin[b]
            length, width, height = boxes[b, 3] / 2, boxes[b, 4] / 2, boxes[b, 5] / 2
            for i in range(count):
                dx, dy, dz = planes[0, i] - x, planes[1, i] - y, planes[2, i] - z
                held = (abs(dx * c + dy * s) < length) & (abs(dy * c - dx * s) < width)
                found[i] = np.int32(b) if held & (abs(dz) < height) else found[i]
        copy_values(found, 0, owners, first, count)


@kernel
def _cell(metres: np.float32) -> np.int32:
    """Map `metres` to an integer in the same order, since only integer minima are vectorised."""
    above = metres if metres > -_FARTHEST else -_FARTHEST
    return np.int32(above if above < _FARTHEST else _FARTHEST)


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
    """Whether one of the sides of `box` gives a separating axis for the two boxes."""
    along = abs(dx * math.cos(box[6]) + dy * math.sin(box[6]))
    across = abs(dy * math.cos(box[6]) - dx * math.sin(box[6]))
    return (2 * along >= box[3] + cos * other[3] + sin * other[4]) or (
        2 * across >= box[4] + sin * other[3] + cos * other[4]
    )


@brief_kernel
def admit(boxes: Array, candidates: Array, classes: Array) -> Array:
    """bool [K]: the candidates that can be pasted, by SECOND's rule.

    A candidate must not overlap the scene's boxes, the candidates accepted so far, or the later
    candidates of its class.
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
    """Append the rows `spans[k]` (start, stop) of `store` to `points`, raised by `lifts[k]`.

    The last K `boxes` are the pasted ones. Returns the points, their int32 order and their owners.
    New points come first in the order. With `clear`, old points in a pasted box are left out of it.
    """
    check_order(order, len(points))
    old, first_pasted = len(points), len(boxes) - len(spans)
    count = (spans[:, 1] - spans[:, 0]).sum()
    joined = np.empty((old + count, points.shape[1]), np.float32)
    owners, kept = np.empty(old + count, np.int32), np.empty(count + len(order), np.int32)
    _find_owners(points, boxes, owners, columns)
    copy_values(points, 0, joined, 0, points.size)
    end, width = old, len(columns)
    for k in range(len(spans)):
        rows = spans[k, 1] - spans[k, 0]
        copy_values(store, spans[k, 0] * width, joined, end * width, rows * width)
        for i in range(np.uint64(end), np.uint64(end + rows)):
            joined[i, 2] += lifts[k]
            owners[i], kept[i - np.uint64(old)] = first_pasted + k, i
        end += rows
    first_cleared = first_pasted if clear else len(boxes)
    for i in range(len(order)):
        kept[np.uint32(count)] = order[i]
        count += owners[np.uint32(order[i])] < first_cleared
    return joined, kept[:count], owners


@brief_kernel
def choose_motions(
    boxes: Array, classes: Array, shift_std: Array, turn: float, tries: int, seed: int
) -> Array:
    """float64 [G,4]: each box's first random shift and turn that causes no collision, or zeros.

    Obstacles are not moved. Neither are overlapping boxes, since both cannot keep the points that
    they share.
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
                copy_values(motion, 0, motions, 4 * b, 4)
                break
        else:
            copy_values(boxes, 7 * b, placed, 7 * b, 7)
    return motions


@kernel
def _collides(boxes: Array, b: int) -> bool:
    for other in range(len(boxes)):  # noqa: SIM110 (numba has no generator expressions)
        if other != b and overlap(boxes[b], boxes[other]):
            return True
    return False


@kernel
def move_objects(points: Array, owners: Array, boxes: Array, motions: Array) -> Array:
    """Rotate each box about its centre, shift it, and return the boxes. `points` move in place."""
    placed, cos, sin = boxes.copy(), np.cos(motions[:, 3]), np.sin(motions[:, 3])
    for b in range(len(boxes)):
        for axis in range(3):
            placed[b, axis] += motions[b, axis]
        placed[b, 6] = _wrapped(boxes[b, 6] + motions[b, 3])
    for i in range(len(points)):
        k = np.uint32(owners[i])
        if k < len(boxes):
            dx, dy = points[i, 0] - boxes[k, 0], points[i, 1] - boxes[k, 1]
            x, y = (
                placed[k, 0] + dx * cos[k] - dy * sin[k],
                placed[k, 1] + dx * sin[k] + dy * cos[k],
            )
            points[i, 0], points[i, 1], points[i, 2] = x, y, points[i, 2] + motions[k, 2]
    return placed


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
    """Draw a seed for the kernels below. NumPy's own draws hold the GIL and are slower."""
    return int(rng.random() * 2**53)


@brief_kernel
def choose(pool: Array, count: int, seed: int) -> Array:
    """Up to `count` different values of `pool`, in a random order."""
    rest = pool.copy()
    for i in range(min(count, len(rest))):
        j = i + int(_uniform(seed, i) * (len(rest) - i))
        rest[i], rest[j] = rest[j], rest[i]
    return rest[:count]


@kernel
def shuffled(order: Array, seed: int) -> Array:
    """A uniform permutation of `order`."""
    mixed = np.empty_like(order)
    # This loop is separate from the swaps, so that it can be vectorised.
    for i in range(len(order)):
        mixed[i] = np.int32(_uniform(seed, i) * np.int32(i + 1))
    for i in range(len(order)):
        j = np.uint32(mixed[i])
        mixed[i] = mixed[j]
        mixed[j] = order[i]
    return mixed


@kernel
def _uniform(seed: int, number: int) -> float:
    """One number of a SplitMix64 stream, from 0 to below 1."""
    bits = np.uint64(seed) + np.uint64(number + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    # This is the top 53 bits over 2**53. AVX2 has no instruction that converts such an integer.
    top = np.uint64(bits >> np.uint64(12) | _BITS_OF_ONE).view(np.float64) - 1
    return float(top + (2.0**-53 if bits & np.uint64(1 << 11) else 0.0))
