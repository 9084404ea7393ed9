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
    """One sample's arrays of varying length, before they are joined into a batch.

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
    """Join the points and the voxels in one pass, while each cloud is in the CPU's cache."""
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
    found = [len(part.grouping.counts) for part in parts if part.grouping]
    reserved = found  # each sample's number of rows in `voxels`, including padding
    if voxelizer and found:
        if voxelizer.padded:
            reserved = [voxelizer.limit(parts[0].training)] * len(parts)
        voxels = memory.empty((sum(reserved), voxelizer.points_per_voxel, features), np.float32)
        coords = memory.empty((len(voxels), 4), np.int32)
        sizes = memory.empty((len(voxels),), np.int32)
        lead = (len(parts), reserved[0]) if voxelizer.padded else (len(voxels),)
        joined["voxels"] = voxels.reshape(*lead, *voxels.shape[1:])
        joined["voxel_coords"] = coords.reshape(*lead, 4)
        joined["voxel_num_points"] = sizes.reshape(lead)
        joined["num_voxels"] = np.array(found, np.int64)
        joined |= _join_voxel_labels(parts, reserved, lead)

    point = voxel = 0
    for number, part in enumerate(parts):
        fill_numbered(part.points, number, points[point : point + counts[number]], columns)
        point += counts[number]
        if grouping := part.grouping:
            rows = slice(voxel, voxel + reserved[number])
            fill_voxels(part.points, grouping.members, voxels[rows], columns)
            fill_numbered(grouping.coords, number, coords[rows], columns_of(grouping.coords))
            sizes[voxel : voxel + found[number]] = grouping.counts
            sizes[voxel + found[number] : rows.stop] = 0
            voxel = rows.stop
    return joined


def _join_voxel_labels(
    parts: Sequence[CloudRow], reserved: list[int], lead: tuple[int, ...]
) -> dict[str, Array]:
    if parts[0].point_voxels is None:
        return {}
    labels = np.full(sum(reserved), IGNORE, np.uint8)
    voxels, start = [], 0
    for part, count in zip(parts, reserved, strict=True):
        own = np.asarray(part.point_voxels)
        voxels.append(np.where(own < 0, -1, own + start))
        if part.voxel_labels is not None:
            labels[start : start + len(part.voxel_labels)] = part.voxel_labels
        start += count
    labelled = {} if parts[0].voxel_labels is None else {"voxel_labels": labels.reshape(lead)}
    return {"point_voxels": np.concatenate(voxels), **labelled}


def join_boxes(parts: Sequence[CloudRow]) -> dict[str, Any]:
    """Pad the boxes with zeros, to at least one row, so that a model can reduce over that axis."""
    most = max(len(part.per_box.get("boxes", ())) for part in parts)
    joined = {}
    examples = {key: array for part in parts for key, array in part.per_box.items()}
    for key, example in examples.items():
        # In a mixture, some datasets may lack a key.
        arrays = [part.per_box.get(key, example[:0]) for part in parts]
        joined[key] = np.zeros((len(parts), max(1, most), *example.shape[1:]), example.dtype)
        for target, array in zip(joined[key], arrays, strict=True):
            target[: len(array)] = array
    return joined
