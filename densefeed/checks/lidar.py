"""Whether a scan's labels lie on its points."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from densefeed.checks.examination import Examination, Problem
from densefeed.datamodules.lidar.sensing import SweptSample
from densefeed.samples import IGNORE, Array, LidarSample
from densefeed.transforms.lidar.boxes import count_points

# A far or hidden object may well return nothing. Most of a scan's objects don't.
_FEWEST_FOR_AN_ERROR, _SHARE_FOR_AN_ERROR = 3, 0.75


def examine(sample: LidarSample) -> Examination:
    if isinstance(sample, SweptSample):  # its few beams miss most boxes
        sample = dataclasses.replace(sample, points=sample.depth.cloud())
    return Examination([sample.points], list(_problems(sample)), len(sample.points))


def count_classes(sample: LidarSample) -> Array:
    """int64 [256]: the points of each class, or in a dataset with boxes, the boxes."""
    if sample.point_labels is not None:
        return np.bincount(sample.point_labels, minlength=256)
    classes = np.zeros(0, np.int64) if sample.classes is None else sample.classes
    return np.bincount(classes, minlength=257)[1:]


def _problems(sample: LidarSample) -> Iterator[Problem]:
    finite = int(np.isfinite(sample.points).all(1).sum())
    if not finite:
        where = "" if sample.camera is None else " in the camera's view"
        fix = "See that it is whole, and that any calibration is its own."
        yield Problem("error", "scan", f"has no usable point{where}", fix)
        return
    if finite < len(sample.points):
        cause = f"has {len(sample.points) - finite:,} points with NaN or infinite values"
        yield Problem("warning", "scan", cause, "None is needed: batches leave them out.")
    if sample.point_labels is not None and sample.point_labels.min() == IGNORE:
        yield Problem("warning", "labels", "labels no point", "See how it was exported.")
    if sample.boxes is None:
        return
    empty = sample.boxes[count_points(sample.points, np.array(sample.boxes)) == 0]
    if len(empty):
        x, y, z = empty[0, :3]
        cause = (
            f"has {len(empty)} of {len(sample.boxes)} boxes that hold no points, the first at"
            f" x={x:.1f} y={y:.1f} z={z:.1f}"
        )
        if len(empty) >= max(_FEWEST_FOR_AN_ERROR, _SHARE_FOR_AN_ERROR * len(sample.boxes)):
            fix = (
                "See that the labels are this scan's, in metres and in the frame of docs/lidar.md."
            )
            yield Problem("error", "labels", cause, fix)
        else:
            fix = "If the objects are just far or hidden, the step DropBoxes can leave them out."
            yield Problem("warning", "labels", cause, fix)
