"""Joins samples of unequal size into a batch, copying each array once."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from densefeed.compiled import kernel
from densefeed.loading.rows import Memory
from densefeed.samples import Array, LidarSample
from densefeed.transforms.lidar.voxels import Grouping, Voxelizer, fill_voxels


@dataclass(slots=True)
class Part:
    """What one sample brings to a batch, beside the arrays of fixed shape.

    Attributes:
        points: Read-only float32 [N,C].
        per_point: Batch keys, each [N,...].
        per_box: Batch keys, each [G,...].
    """

    sample: LidarSample
    training: bool
    matrix: Array
    points: Array
    grouping: Grouping | None = None
    per_point: dict[str, Array] = field(default_factory=dict)
    per_box: dict[str, Array] = field(default_factory=dict)


def join_points(parts: Sequence[Part], memory: Memory) -> dict[str, Any]:
    counts = [len(part.points) for part in parts]
    points = memory.empty((sum(counts), 1 + parts[0].points.shape[1]), np.float32)
    start = 0
    for number, part in enumerate(parts):
        _fill_numbered(part.points, number, points[start:])
        start += len(part.points)
    return {
        "points": points,
        "num_points": np.array(counts, np.int64),
        "transform": np.array([part.matrix for part in parts], np.float32),
        **{key: np.concatenate([p.per_point[key] for p in parts]) for key in parts[0].per_point},
    }


def join_boxes(parts: Sequence[Part]) -> dict[str, Any]:
    """Padded with zeros, to one row at least, so that a model may reduce over that axis."""
    joined = {}
    for key, first in parts[0].per_box.items():
        arrays = [part.per_box[key] for part in parts]
        joined[key] = np.zeros(
            (len(parts), max(1, *map(len, arrays)), *first.shape[1:]), first.dtype
        )
        for target, array in zip(joined[key], arrays, strict=True):
            target[: len(array)] = array
    return joined


def join_voxels(parts: Sequence[Part], voxelizer: Voxelizer, memory: Memory) -> dict[str, Any]:
    groupings = [part.grouping for part in parts if part.grouping is not None]
    if not groupings:
        return {}
    found = [len(grouping.counts) for grouping in groupings]
    limit = voxelizer.limit(parts[0].training)
    rooms = [limit] * len(parts) if voxelizer.padded else found
    shape = (sum(rooms), voxelizer.points_per_voxel, parts[0].points.shape[1])
    joined = {
        "voxels": memory.empty(shape, np.float32),
        "voxel_coords": memory.empty((shape[0], 4), np.int32),
        "voxel_num_points": memory.empty(shape[:1], np.int32),
    }
    start = 0
    for number, (part, grouping, room) in enumerate(zip(parts, groupings, rooms, strict=True)):
        voxels, coords, counts = (array[start : start + room] for array in joined.values())
        fill_voxels(part.points, grouping.slots, voxels)
        _fill_cells(grouping.coords, grouping.counts, number, coords, counts)
        start += room
    if voxelizer.padded:
        joined = {key: a.reshape(len(parts), limit, *a.shape[1:]) for key, a in joined.items()}
    return joined | {"num_voxels": np.array(found, np.int64)}


@kernel
def _fill_numbered(points: Array, number: int, numbered: Array) -> None:
    for i in range(len(points)):
        numbered[i, 0], numbered[i, 1] = number, points[i, 0]
        numbered[i, 2], numbered[i, 3] = points[i, 1], points[i, 2]
    for feature in range(3, points.shape[1]):
        for i in range(len(points)):
            numbered[i, 1 + feature] = points[i, feature]


@kernel
def _fill_cells(cells: Array, found: Array, number: int, coords: Array, counts: Array) -> None:
    for v in range(len(coords)):
        real = v < len(cells)
        coords[v, 0], counts[v] = number, found[v] if real else 0
        for axis in range(3):
            coords[v, 1 + axis] = cells[v, axis] if real else 0
