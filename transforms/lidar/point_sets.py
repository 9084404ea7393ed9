"""A fixed number of points for each sample, and targets for single points."""

import numpy as np
from numpy.random import Generator

from densefeed.samples import Array
from densefeed.transforms.lidar.boxes import find_owners
from densefeed.transforms.lidar.voxels import Grouping

FAR = 32.0
"""The ground distance in metres beyond which points are sparse, and are dropped last."""


def thin(rows: Array, count: int, rng: Generator | None) -> Array:
    """At most `count` of `rows`, in their order: at random, or evenly spread without `rng`."""
    if len(rows) <= count:
        return rows
    if rng is None:
        return rows[np.arange(count) * len(rows) // max(count, 1)]
    return rows[np.sort(rng.choice(len(rows), count, replace=False, shuffle=False))]


def keep_far(points: Array, count: int, rng: Generator | None) -> Array:
    """Choose `count` rows of `points`, preferring far points. An empty cloud gives no rows.

    The rows keep their order, and are followed by repeats if there are too few.
    """
    rows = np.arange(len(points))
    if len(rows) > count:
        is_far = np.hypot(points[:, 0], points[:, 1]) >= FAR
        far = thin(rows[is_far], count, rng)
        return np.sort(np.concatenate([far, thin(rows[~is_far], count - len(far), rng)]))
    if rng is None or not len(rows):
        return np.resize(rows, count if len(rows) else 0)
    return np.concatenate([rows, rng.integers(len(rows), size=count - len(rows))])


def voxel_means(points: Array, grouping: Grouping) -> tuple[Array, Array]:
    """Each voxel's mean point, float32 [V,C], and the row of its first point, uint32 [V]."""
    rows, starts = grouping.members[:, 0], grouping.counts.cumsum() - grouping.counts
    sums = np.add.reduceat(points[rows], starts, dtype=np.float64)
    return (sums / grouping.counts[:, None]).astype(np.float32), rows[starts]


def point_targets(points: Array, boxes: Array) -> tuple[Array, Array]:
    """Return each point's box (int32 [N], or -1), and its regression target (float32 [N,7]).

    A point belongs to a box if it is inside it with l and w halved. The first six values are
    d / (1 + d) of the distances to the whole box's front, back, left, right, top and bottom. The
    seventh is the yaw over pi, from 0 to 1. A box with a negative yaw is first rotated by pi.
    """
    owners = find_owners(points, boxes * (1, 1, 1, 0.5, 0.5, 1, 1))
    held = owners >= 0
    box = boxes[owners[held]]
    yaw, offset = box[:, 6] % np.pi, points[held, :3] - box[:, :3]
    # Rotate each offset into its box's frame, with x and y as one complex number.
    rotated = (offset[:, 0] + 1j * offset[:, 1]) * np.exp(-1j * yaw)
    local = np.stack([rotated.real, rotated.imag, offset[:, 2]], 1)
    distances = (box[:, 3:6, None] / 2 - local[:, :, None] * (1, -1)).reshape(-1, 6)
    targets = np.zeros((len(points), 7), np.float32)
    targets[held] = np.column_stack([distances / (1 + distances), yaw / np.pi])
    return owners, targets
