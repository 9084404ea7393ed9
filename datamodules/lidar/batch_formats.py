"""Converts a batch to the keys, dtypes and box convention of SECOND."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from densefeed.datamodules.lidar.collation import CloudRow
from densefeed.loading.rows import Memory
from densefeed.samples import Array
from densefeed.transforms.lidar.boxes import second_convention

BatchFormat: TypeAlias = Literal["densefeed", "second", "openpcdet"]

_SECOND_KEYS = {
    "voxel_coords": "coordinates",
    "voxel_num_points": "num_points",
    "anchor_labels": "labels",
    "point_classes": "labels",
    "point_targets": "reg_targets",
    "point_importance": "importance",
    "box_classes": "gt_classes",
}


def as_second(
    batch: dict[str, Any],
    parts: Sequence[CloudRow],
    class_names: Sequence[str],
    anchors: Array | None,
    fixed_size: bool,
    memory: Memory,
) -> dict[str, Any]:
    """Convert a batch. Its anchors and regression targets must already be in SECOND's convention.

    `fixed_size` says that every sample has the same number of points.
    """
    count = len(parts)
    batch.pop("dir_targets", None)  # SECOND's loss computes these itself.
    if "boxes" in batch:
        real = batch["box_classes"] > 0
        boxes = second_convention(batch.pop("boxes"))
        batch["gt_boxes"] = (boxes * real[..., None]).astype(np.float32)  # Padding stays zero.
        if "voxels" not in batch or batch["voxels"].ndim == 3:  # DataParallel cannot split names.
            batch["gt_names"] = [class_names[number - 1] for number in batch["box_classes"][real]]
    if "voxels" in batch:
        del batch["num_points"]
        batch["num_voxels"] = batch["num_voxels"][:, None]
    if anchors is not None:
        batch["anchors"] = memory.empty((count, *anchors.shape), np.float32)
        batch["anchors"][:] = anchors
    if "anchors_mask" in batch:
        batch["anchors_mask"] = batch["anchors_mask"].view(np.uint8)
    if fixed_size:
        batch |= _as_point_sets(batch, count)
    samples = [part.sample for part in parts]
    if all(sample.camera is not None for sample in samples):
        matrices = np.stack([np.asarray(sample.camera, np.float32) for sample in samples], 1)
        batch["calib"] = dict(zip(("P2", "rect", "Trv2c"), matrices, strict=True))
    batch["metadata"] = [
        {"image_idx": int(s.id) if s.id.isdecimal() else s.id, "image_shape": s.image_size}
        for s in samples
    ]
    return {_SECOND_KEYS.get(key, key): value for key, value in batch.items()}


def _as_point_sets(batch: dict[str, Any], count: int) -> dict[str, Any]:
    """The keys of SECOND's segmentation fork, with the sample as the first axis."""

    def by_sample(array: Array) -> Array:
        return array.reshape(count, -1, *array.shape[1:])

    points = by_sample(np.ascontiguousarray(batch["points"][:, 1:]))
    sets = {"seg_points": points}
    if "point_targets" in batch:
        sets |= {"voxels": points, "coordinates": np.ascontiguousarray(points[..., :3])}
    for key in batch.keys() & {"point_classes", "point_targets", "point_importance"}:
        sets[key] = by_sample(batch[key])
    if "point_labels" in batch:
        sets["seg_labels"] = by_sample(batch["point_labels"][:, None].astype(np.int32))
    return sets
