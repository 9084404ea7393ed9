"""Joins samples of unequal size into a batch, copying each array once."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from densefeed.loading.rows import Memory
from densefeed.samples import Array, LidarSample
from densefeed.transforms.lidar.scene import columns_of
from densefeed.transforms.lidar.streaming import fill_numbered, fill_voxels
from densefeed.transforms.lidar.voxels import Grouping, Voxelizer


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
        target = points[start : start + len(part.points)]
        fill_numbered(part.points, number, target, columns_of(part.points))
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
        fill_voxels(part.points, grouping.members, grouping.counts, voxels, columns_of(part.points))
        fill_numbered(grouping.coords, number, coords, columns_of(grouping.coords))
        counts[: found[number]], counts[found[number] :] = grouping.counts, 0
        start += room
    if voxelizer.padded:
        joined = {key: a.reshape(len(parts), limit, *a.shape[1:]) for key, a in joined.items()}
    return joined | {"num_voxels": np.array(found, np.int64)}
