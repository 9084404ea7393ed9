"""Labels from points to their voxels, and a network's output from voxels back to the points."""

from typing import Literal, TypeAlias

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from densefeed.compiled import kernel
from densefeed.samples import IGNORE, Array, Batch

LabelRule: TypeAlias = Literal["first", "majority"]


def voxel_labels(rule: LabelRule, voxels: Array, labels: Array, count: int) -> Array:
    """uint8 [count], from each point's voxel (int64 [N], or -1) and its label (uint8 [N])."""
    if rule == "majority":
        return _most_common(voxels, labels, np.argsort(labels, kind="stable"), count)
    return _first(voxels, labels, count)


@kernel
def _first(voxels: Array, labels: Array, count: int) -> Array:
    chosen = np.empty(count + 1, np.uint8)  # The extra entry takes the writes to voxel -1.
    for i in range(len(voxels) - 1, -1, -1):
        chosen[voxels[i]] = labels[i]
    return chosen[:count]


@kernel
def _most_common(voxels: Array, labels: Array, by_label: Array, count: int) -> Array:
    """Find each voxel's most common label. Labels are visited in order, so the lowest wins ties."""
    chosen, counted = np.full(count + 1, IGNORE, np.uint8), np.zeros(count + 1, np.uint8)
    votes, most = np.zeros(count + 1, np.int32), np.zeros(count + 1, np.int32)
    for i in by_label:
        voxel, label = voxels[i], labels[i]
        votes[voxel] = votes[voxel] + 1 if counted[voxel] == label else 1
        counted[voxel] = label
        if votes[voxel] > most[voxel]:
            most[voxel], chosen[voxel] = votes[voxel], label
    return chosen[:count]


def spread(batch: Batch, values: Tensor) -> Tensor:
    """Map voxel values [V,...] to points [N,...].

    A point with no voxel takes the value of the nearest point that has one, or zero if its sample
    has no voxels.
    """
    voxels = batch["point_voxels"]
    if (voxels < 0).any():
        rows, points = voxels.cpu().numpy().copy(), batch["points"][:, :4].cpu().numpy()
        for sample in np.unique(points[rows < 0, 0]):
            own = points[:, 0] == sample
            known, lost = own & (rows >= 0), own & (rows < 0)
            if known.any():
                rows[lost] = rows[known][KDTree(points[known, 1:]).query(points[lost, 1:])[1]]
        voxels = torch.from_numpy(rows)
        values = torch.cat([values, values.new_zeros(1, *values.shape[1:])])
    return values[voxels.to(values.device)]
