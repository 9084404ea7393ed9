"""Whether a scan's labels lie on its points."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from densefeed.checks.examination import Examination, Problem
from densefeed.datamodules.lidar.sensing import SweptSample
from densefeed.formats.cloud_width import better_width
from densefeed.samples import IGNORE, Array, LidarSample
from densefeed.transforms.lidar.boxes import count_points

# A far or hidden object may well return nothing. Most of a scan's objects don't.
_FEWEST_FOR_AN_ERROR, _SHARE_FOR_AN_ERROR = 3, 0.75
_SURELY_SEEN = 10  # points by a dataset's own count; fewer may all lie on a tilted box's edge
_GROUND = 0.25  # of a box's height: a misplaced box still catches the road
_HUGE = 10, 50  # metres, of the shortest and longest side: a traffic cone in cm, and no vehicle


def examine(sample: LidarSample) -> Examination:
    if isinstance(sample, SweptSample):  # its few beams miss most boxes
        sample = dataclasses.replace(sample, points=sample.depth.cloud())
    elif sample.scan_points is not None:  # a scene's first cloud has no earlier scans
        sample = dataclasses.replace(sample, points=sample.points[: sample.scan_points])
    if sample.boxes is not None and sample.box_points is not None:
        sample = dataclasses.replace(sample, boxes=sample.boxes[sample.box_points >= _SURELY_SEEN])
    boxes = np.zeros((0, 7)) if sample.boxes is None else np.array(sample.boxes)
    boxes[:, 2] += boxes[:, 5] * _GROUND / 2
    boxes[:, 5] *= 1 - _GROUND
    empty = int((count_points(sample.points, boxes) == 0).sum()) if len(boxes) else 0
    problems = list(_problems(sample))
    return Examination([sample.points], problems, len(sample.points), (empty, len(boxes)))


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
    plain = sample.camera is None and sample.origin is None
    if plain and (width := better_width(sample.points)):
        given = sample.points.shape[1]
        cause = f"is read with {given} values a point, but its values repeat in kind every {width}"
        fix = f"If a point has {width} values, use lidar_folder with dataset.num_features={width}."
        # A sensor's beams, taken in turn, also repeat after a whole number of points.
        yield Problem("error" if width % given else "warning", "scan", cause, fix)
    if finite < len(sample.points):
        cause = f"has {len(sample.points) - finite:,} points with NaN or infinite values"
        yield Problem("warning", "scan", cause, "None is needed: batches leave them out.")
    if sample.point_labels is not None and sample.point_labels.min() == IGNORE:
        yield Problem("warning", "labels", "labels no point", "See how it was exported.")
    if sample.boxes is None:
        return
    sizes = sample.boxes[:, 3:6]
    if len(huge := sizes[(sizes.min(1) > _HUGE[0]) & (sizes.max(1) > _HUGE[1])]):
        cause = f"has a box of {' x '.join(f'{side:g}' for side in huge[0])} m"
        yield Problem("error", "labels", cause, "Give sizes in metres, not in cm or mm.")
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
            fix = "If the objects are just far or hidden, DropBoxes(min_points=1) leaves them out."
            yield Problem("warning", "labels", cause, fix)
