"""Checks that a scan's labels lie on its points."""

import dataclasses
from collections.abc import Iterator

import numpy as np
from scipy.spatial import KDTree

from densefeed.checks.findings import Examination, Problem
from densefeed.datamodules.lidar.sensing import SweptSample
from densefeed.formats.cloud_width import better_width
from densefeed.samples import IGNORE, Array, LidarSample
from densefeed.transforms.lidar.boxes import count_points

# A far or hidden object may have no points, but most objects in a scan have some.
_FEWEST_FOR_AN_ERROR, _SHARE_FOR_AN_ERROR = 3, 0.75
# A box is checked only if its label counts this many points. Fewer may all lie on a tilted edge.
_SURELY_SEEN = 10
_GROUND = 0.25  # this share of a box's height is skipped, as a misplaced box still holds road
_ALIGNED = 0.5  # metres; most points of a scan lie this near to a point of the next
_HUGE = 10, 50  # metres for the shortest and longest side; a traffic cone in cm exceeds both


def examine(sample: LidarSample) -> Examination:
    problems = list(_misplaced_sweep(sample))
    if isinstance(sample, SweptSample):  # a curtain's few beams miss most boxes
        sample = dataclasses.replace(sample, points=sample.depth.cloud())
    elif sample.scan_points is not None:  # leave out the points of earlier scans
        sample = dataclasses.replace(sample, points=sample.points[: sample.scan_points])
        if sample.own_points is not None and sample.point_labels is not None:
            sample.point_labels = sample.point_labels[: sample.own_points]
    if sample.boxes is not None and sample.box_points is not None:
        sample = dataclasses.replace(sample, boxes=sample.boxes[sample.box_points >= _SURELY_SEEN])
    boxes = np.zeros((0, 7)) if sample.boxes is None else np.array(sample.boxes)
    boxes[:, 2] += boxes[:, 5] * _GROUND / 2
    boxes[:, 5] *= 1 - _GROUND
    empty = int((count_points(sample.points, boxes) == 0).sum()) if len(boxes) else 0
    problems += _problems(sample)
    return Examination([sample.points], problems, len(sample.points), (empty, len(boxes)))


def count_classes(sample: LidarSample) -> Array:
    """int64 [256]: the points of each class, or in a dataset with boxes, the boxes."""
    if sample.point_labels is not None:
        return np.bincount(sample.point_labels, minlength=256)
    classes = np.zeros(0, np.int64) if sample.classes is None else sample.classes
    return np.bincount(classes, minlength=257)[1:]


def _misplaced_sweep(sample: LidarSample) -> Iterator[Problem]:
    """Compare the key scan with the one before, where a user's file gives the poses."""
    if sample.own_points is None:
        return
    key, earlier = np.split(sample.points, [sample.own_points])
    key, earlier = (part[np.isfinite(part).all(1)] for part in (key, earlier))
    if not (len(key) and len(earlier)):
        return
    previous = earlier[earlier[:, -1] == earlier[0, -1], :3]
    gaps = KDTree(key[:, :3]).query(previous[:: 1 + len(previous) // 1024])[0]
    if (gap := np.median(gaps)) > _ALIGNED:
        cause = f"lies {gap:.1f} m from the scan before it after the poses are applied"
        fix = "Check that each pose is in metres, and leads from the LiDAR's frame to the world."
        yield Problem("warning", "scan", cause, fix)


def _problems(sample: LidarSample) -> Iterator[Problem]:
    finite = int(np.isfinite(sample.points).all(1).sum())
    if not finite:
        where = "" if sample.camera is None else " in the camera's view"
        fix = "Check that the file is complete, and that any calibration belongs to it."
        yield Problem("error", "scan", f"has no usable point{where}", fix)
        return
    is_as_stored = sample.camera is None and sample.origin is None
    if is_as_stored and (width := better_width(sample.points)):
        given = sample.points.shape[1]
        cause = f"is read with {given} values a point, but similar values repeat every {width}"
        fix = f"If a point has {width} values, use lidar_folder with dataset.num_features={width}."
        # A multiple of the given width is only a warning, as a cycle of beams repeats like that.
        yield Problem("error" if width % given else "warning", "scan", cause, fix)
    if finite < len(sample.points):
        cause = f"has {len(sample.points) - finite:,} points with NaN or infinite values"
        yield Problem("warning", "scan", cause, "No fix is needed: batches leave them out.")
    if sample.point_labels is not None and sample.point_labels.min() == IGNORE:
        yield Problem("warning", "labels", "labels no point", "Check how it was exported.")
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
            fix = "Check that the labels are this scan's, in metres and the frame of docs/lidar.md."
            yield Problem("error", "labels", cause, fix)
        else:
            fix = "If the objects are just far or hidden, DropBoxes(min_points=1) leaves them out."
            yield Problem("warning", "labels", cause, fix)
