"""Slow and obvious versions of the kernels, and small helpers, to test against."""

import copy
import functools

import cv2
import numpy as np
import torch

from densefeed.config.build import build
from densefeed.config.compose import compose

_composed = functools.cache(compose)  # composing takes longer than most of these tests


def load(root, *words, dataset="kitti_object"):
    config = copy.deepcopy(_composed((f"dataset={dataset}", "num_workers=0", *words)))
    config["dataset"]["root"] = root
    return build(**config)


def first(loader):
    return next(iter(loader))


def assert_same(one, other):
    assert one.keys() == other.keys()
    for key, value in one.items():
        same = torch.equal(value, other[key]) if torch.is_tensor(value) else value == other[key]
        assert same, key


def random_boxes(rng, count, spread=20.0):
    centres = rng.uniform((0, -spread / 2, -1.2), (spread, spread / 2, -0.6), (count, 3))
    sizes = rng.uniform((0.5, 0.4, 1.2), (5, 2.2, 2), (count, 3))
    return np.column_stack([centres, sizes, rng.uniform(-np.pi, np.pi, count)])


def in_box_frame(points, box):
    x, y, z = (np.asarray(points, float)[:, :3] - box[:3]).T
    cos, sin = np.cos(box[6]), np.sin(box[6])
    return np.column_stack([x * cos + y * sin, y * cos - x * sin, z])


def held(points, box, margin=0.0):
    return (abs(in_box_frame(points, box)) < box[3:6] / 2 + margin).all(1)


def shared_area(one, other):
    rectangles = [(tuple(b[:2]), tuple(b[3:5]), np.degrees(b[6])) for b in (one, other)]
    return cv2.intersectConvexConvex(*map(cv2.boxPoints, rectangles))[0]


def voxelize(points, voxelizer):
    low, size = np.float32(voxelizer.range[:3]), np.float32(voxelizer.size)
    groups = {}
    with np.errstate(all="ignore"):
        cells = np.floor((points[:, :3] - low) / size)
    for point, cell in zip(points, cells, strict=True):
        if ((cell >= 0) & (cell < voxelizer.grid)).all():
            key = tuple(cell[::-1].astype(int))
            if key in groups or len(groups) < voxelizer.max_voxels:
                groups.setdefault(key, []).append(point)
    kept = [group[: voxelizer.points_per_voxel] for group in groups.values()]
    voxels = np.zeros((len(kept), voxelizer.points_per_voxel, points.shape[1]), np.float32)
    for voxel, group in zip(voxels, kept, strict=True):
        voxel[: len(group)] = group
    return voxels, np.array(list(groups)).reshape(-1, 3), np.array(list(map(len, kept)))


def snapped(boxes):
    turned = abs(np.sin(boxes[:, 6:])) > np.sqrt(0.5)
    half = np.where(turned, boxes[:, [4, 3]], boxes[:, [3, 4]]) / 2
    return boxes[:, :2] - half, boxes[:, :2] + half


def assign(anchors, anchor_classes, thresholds, mask, boxes, classes):
    """Each anchor's label, its best box, and whether it reached the threshold, from all pairs."""
    labels, owners = np.where(mask, 0, -1), np.full(len(anchors), -1)
    matched = np.zeros(len(anchors), bool)
    for number, (high, low) in enumerate(thresholds, start=1):
        ours, theirs = (
            np.flatnonzero(mask & (anchor_classes == number)),
            np.flatnonzero(classes == number),
        )
        if not len(ours) or not len(theirs):
            continue
        (a0, a1), (b0, b1) = snapped(anchors[ours]), snapped(boxes[theirs])
        shared = (np.minimum(a1[:, None], b1) - np.maximum(a0[:, None], b0)).clip(0).prod(-1)
        union = (a1 - a0).astype(float).prod(1)[:, None] + (b1 - b0).prod(1) - shared
        scores = (shared / union).astype(np.float32)
        best, forced = scores.max(1), ((scores == scores.max(0)) & (scores > 0)).any(1)
        matched[ours] = best >= np.float32(high)
        labels[ours] = np.where(
            forced | matched[ours], number, np.where(best < np.float32(low), 0, -1)
        )
        owners[ours] = theirs[scores.argmax(1)]
    return labels, owners, matched
