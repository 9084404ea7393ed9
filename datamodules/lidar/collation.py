"""Joins samples of unequal size into a batch, copying each array once."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from densefeed.loading.rows import Memory
from densefeed.samples import IGNORE, Array, LidarSample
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
        point_voxels: int64 [N]: each point's voxel within the sample, or -1.
        voxel_labels: uint8 [V].
    """

    sample: LidarSample
    training: bool
    matrix: Array
    points: Array
    grouping: Grouping | None = None
    per_point: dict[str, Array] = field(default_factory=dict)
    per_box: dict[str, Array] = field(default_factory=dict)
    point_voxels: Array | None = None
    voxel_labels: Array | None = None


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
    for key, width in (("origin", 3), ("field_origin", features - 3)):
        origins = [getattr(part.sample, key) for part in parts]
        if any(origin is not None for origin in origins):
            joined[key] = np.array([[0] * width if o is None else o for o in origins], np.int64)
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
        joined |= _join_voxel_labels(parts, rooms, lead)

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


def _join_voxel_labels(
    parts: Sequence[CloudRow], rooms: list[int], lead: tuple[int, ...]
) -> dict[str, Array]:
    if parts[0].point_voxels is None:
        return {}
    voxels, labels, start = [], np.full(sum(rooms), IGNORE, np.uint8), 0
    for part, room in zip(parts, rooms, strict=True):
        own = np.asarray(part.point_voxels)
        voxels.append(np.where(own < 0, -1, own + start))
        if part.voxel_labels is not None:
            labels[start : start + len(part.voxel_labels)] = part.voxel_labels
        start += room
    labelled = {} if parts[0].voxel_labels is None else {"voxel_labels": labels.reshape(lead)}
    return {"point_voxels": np.concatenate(voxels), **labelled}


def join_boxes(parts: Sequence[CloudRow]) -> dict[str, Any]:
    """Padded with zeros, to one row at least, so that a model may reduce over that axis."""
    joined, most = {}, max(len(part.per_box.get("boxes", ())) for part in parts)
    for key, first in {key: a for part in parts for key, a in part.per_box.items()}.items():
        arrays = [part.per_box.get(key, first[:0]) for part in parts]  # a mixture's parts differ
        joined[key] = np.zeros((len(parts), max(1, most), *first.shape[1:]), first.dtype)
        for target, array in zip(joined[key], arrays, strict=True):
            target[: len(array)] = array
    return joined
