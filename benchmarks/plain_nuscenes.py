"""CenterPoint's usual loader for nuScenes, in plain NumPy.

It has an easier task than the usual code: the objects to paste are in memory, and they are tested
for collisions as circles.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from densefeed.samples import Array

SIZE, LOW = np.array([0.075, 0.075, 0.2], np.float32), np.array([-54, -54, -5], np.float32)
GRID, DEPTH, MOST_VOXELS = (1440, 1440, 40), 10, 120_000
_CLASSES, _SIDE, _CELL, _SLOTS, _OVERLAP = 10, 180, 0.6, 500, 0.1

Voxels = tuple[Array, Array, Array]


class Info(NamedTuple):
    """What a preparation script stores for a frame. A box is its 7 values, vx, vy and its class."""

    paths: Sequence[str]
    motions: Array
    lags: Array
    boxes: Array


def cloud(info: Info) -> Array:
    scans = []
    for path, motion, lag in zip(info.paths, info.motions, info.lags, strict=True):
        scan = np.fromfile(path, np.float32).reshape(-1, 5)
        scan = scan[(np.abs(scan[:, 0]) >= 1) | (np.abs(scan[:, 1]) >= 1)]
        scan[:, :3], scan[:, 4] = scan[:, :3] @ motion[:3, :3].T + motion[:3, 3], lag
        scans.append(scan)
    return np.concatenate(scans)


def numpy_voxels(points: Array) -> Voxels:
    cells = np.floor((points[:, :3] - LOW) / SIZE).astype(np.int32)
    rows = np.flatnonzero(((cells >= 0) & (cells < GRID)).all(1))
    keys = np.ravel_multi_index(tuple(cells[rows, ::-1].T), GRID[::-1])
    order = np.argsort(keys, kind="stable")
    rows, opens = rows[order], np.diff(keys[order], prepend=-1) > 0
    starts, cell = np.flatnonzero(opens), opens.cumsum() - 1
    rank, by_age = np.arange(len(rows)) - starts[cell], np.argsort(rows[starts])
    numbers = np.empty_like(by_age)
    numbers[by_age] = np.arange(len(by_age))
    voxel, starts = numbers[cell], starts[by_age[:MOST_VOXELS]]
    kept = (rank < DEPTH) & (voxel < MOST_VOXELS)
    voxels = np.zeros((len(starts), DEPTH, 5), np.float32)
    voxels[voxel[kept], rank[kept]] = points[rows[kept]]
    return voxels, cells[rows[starts], ::-1], np.bincount(voxel[kept]).astype(np.int32)


def targets(boxes: Array) -> dict[str, Array]:
    heatmap = np.zeros((_CLASSES, _SIDE, _SIDE), np.float32)
    index, codes = np.zeros(_SLOTS, np.int64), np.zeros((_SLOTS, 10), np.float32)
    for slot, (x, y, z, length, width, height, yaw, vx, vy, kind) in enumerate(boxes.tolist()):
        across, down = (x + 54) / _CELL, (y + 54) / _CELL
        column, row = math.floor(across), math.floor(down)
        if not (0 <= column < _SIDE and 0 <= row < _SIDE):
            continue
        spread, area = _OVERLAP * (length + width) / _CELL, length * width / _CELL**2
        radius = max(2, int(math.sqrt(spread**2 + 4 * _OVERLAP * (1 - _OVERLAP) * area) - spread))
        top, left = max(row - radius, 0), max(column - radius, 0)
        patch = heatmap[int(kind) - 1, top : row + radius + 1, left : column + radius + 1]
        dy = np.arange(len(patch))[:, None] + top - row
        dx = np.arange(patch.shape[1]) + left - column
        np.maximum(patch, np.exp(-18 * (dx**2 + dy**2) / (2 * radius + 1) ** 2), out=patch)
        sizes, heading = np.log([length, width, height]), (math.sin(yaw), math.cos(yaw))
        codes[slot] = (across - column, down - row, z, *sizes, *heading, vx, vy)
        index[slot] = row * _SIDE + column
    return {"heatmap": heatmap, "index": index, "codes": codes}


@dataclass
class Loader:
    """`objects` has each class's boxes and their points, and `up_to` how many a frame wants."""

    objects: Mapping[int, Sequence[tuple[Array, Array]]]
    up_to: Mapping[int, int]
    voxelize: Callable[[Array], Voxels]

    def __call__(self, info: Info) -> dict[str, Array]:
        rng = np.random.default_rng()
        points, boxes = self._paste(cloud(info), info.boxes.copy(), rng)
        for axis, mirrored in ((1, 0), (0, np.pi)):
            if rng.random() < 0.5:
                points[:, axis] *= -1
                boxes[:, [axis, 7 + axis]] *= -1
                boxes[:, 6] = mirrored - boxes[:, 6]
        angle, factor = rng.uniform(-np.pi / 4, np.pi / 4), rng.uniform(0.9, 1.1)
        cos, sin, shift = math.cos(angle), math.sin(angle), rng.normal(0, 0.5, 3).astype(np.float32)
        turn = np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]], np.float32)
        for rows in (points, boxes):
            rows[:, :3] = rows[:, :3] @ turn
            rows[:, :3] *= factor
            rows[:, :3] += shift
        boxes[:, 3:6] *= factor
        boxes[:, 6] += angle
        boxes[:, 7:9] = boxes[:, 7:9] @ turn[:2, :2] * factor
        points = points[rng.permutation(len(points))]
        voxels = zip(("voxels", "coords", "counts"), self.voxelize(points), strict=True)
        return {"points": points, **dict(voxels), **targets(boxes)}

    def _paste(self, points: Array, boxes: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        clouds = [points]
        for kind, pool in self.objects.items():
            missing = self.up_to[kind] - int((boxes[:, 9] == kind).sum())
            for number in rng.permutation(len(pool))[: max(missing, 0)]:
                box, held = pool[number]
                gaps = np.hypot(*(boxes[:, :2] - box[:2]).T)
                if (2 * gaps > np.hypot(*boxes[:, 3:5].T) + np.hypot(*box[3:5])).all():
                    boxes = np.vstack([boxes, box])
                    clouds.append(held)
        return np.concatenate(clouds), boxes


def collate(samples: list[dict[str, Array]]) -> dict[str, Any]:
    """Tensors, which leave a worker through shared memory."""
    batch = {}
    for key in samples[0]:
        parts = [sample[key] for sample in samples]
        if key in ("points", "coords"):
            parts = [np.pad(p, ((0, 0), (1, 0)), constant_values=n) for n, p in enumerate(parts)]
        join = np.stack if key in ("heatmap", "index", "codes") else np.concatenate
        batch[key] = torch.from_numpy(join(parts))
    return batch
