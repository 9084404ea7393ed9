"""Joins samples of unequal size into a batch, copying each array once."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from densefeed.loading.rows import Memory
from densefeed.samples import Array, LidarSample
from densefeed.transforms.lidar.boxes import columns_of
from densefeed.transforms.lidar.streaming import fill_numbered, fill_voxels
from densefeed.transforms.lidar.voxels import Grouping, Voxelizer


@dataclass(slots=True)
class CloudRow:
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


def join_clouds(
    parts: Sequence[CloudRow], voxelizer: Voxelizer | None, memory: Memory
) -> dict[str, Any]:
    """Points and voxels in one go, as copying a cloud brings it into the CPU's cache."""
    counts = [len(part.points) for part in parts]
    features, columns = parts[0].points.shape[1], columns_of(parts[0].points)
    points = memory.empty((sum(counts), 1 + features), np.float32)
    joined = {
        "points": points,
        "num_points": np.array(counts, np.int64),
        "transform": np.array([part.matrix for part in parts], np.float32),
        **{key: np.concatenate([p.per_point[key] for p in parts]) for key in parts[0].per_point},
    }
    rooms = found = [len(part.grouping.counts) for part in parts if part.grouping]
    if voxelizer and found:
        if voxelizer.padded:
            rooms = [voxelizer.limit(parts[0].training)] * len(parts)
        voxels = memory.empty((sum(rooms), voxelizer.points_per_voxel, features), np.float32)
        coords = memory.empty((len(voxels), 4), np.int32)
        sizes = memory.empty((len(voxels),), np.int32)
        lead = (len(parts), rooms[0]) if voxelizer.padded else (len(voxels),)
        for key, array in (
            ("voxels", voxels),
            ("voxel_coords", coords),
            ("voxel_num_points", sizes),
        ):
            joined[key] = array.reshape(*lead, *array.shape[1:])
        joined["num_voxels"] = np.array(found, np.int64)

    point = voxel = 0
    for number, part in enumerate(parts):
        fill_numbered(part.points, number, points[point : point + counts[number]], columns)
        point += counts[number]
        if grouping := part.grouping:
            room = slice(voxel, voxel + rooms[number])
            fill_voxels(part.points, grouping.members, voxels[room], columns)
            fill_numbered(grouping.coords, number, coords[room], columns_of(grouping.coords))
            sizes[voxel : voxel + found[number]] = grouping.counts
            sizes[voxel + found[number] : room.stop] = 0
            voxel = room.stop
    return joined


def join_boxes(parts: Sequence[CloudRow]) -> dict[str, Any]:
    """Padded with zeros, to one row at least, so that a model may reduce over that axis."""
    joined, most = {}, max(len(part.per_box.get("boxes", ())) for part in parts)
    for key, first in {key: a for part in parts for key, a in part.per_box.items()}.items():
        arrays = [part.per_box.get(key, first[:0]) for part in parts]  # a mixture's parts differ
        joined[key] = np.zeros((len(parts), max(1, most), *first.shape[1:]), first.dtype)
        for target, array in zip(joined[key], arrays, strict=True):
            target[: len(array)] = array
    return joined
