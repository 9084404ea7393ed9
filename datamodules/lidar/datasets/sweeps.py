"""Joins a key scan and the scans before it into one cloud, by their poses."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated

import numpy as np

from densefeed.compiled import kernel
from densefeed.loading.files import Role
from densefeed.samples import IGNORE, Array, LidarSample, read_only
from densefeed.settings import Expect

Sweeps = Annotated[int, Expect("a whole number from 1 to 100", lambda n: 1 <= n <= 100)]

WITHOUT_SWEEPS = "dataset.sweeps=1"


def scan_roles(sweeps: int) -> list[str]:
    """The roles of the key scan and of the earlier scans, newest first."""
    return ["scan", *(f"sweep{number}" for number in range(1, sweeps))]


def sweep_roles(scan: Role, sweeps: int) -> dict[str, Role]:
    """The earlier scans' roles. A record near the start of its drive has fewer of them."""
    sweep = replace(scan, needed="some", unless=WITHOUT_SWEEPS)
    return dict.fromkeys(scan_roles(sweeps)[1:], sweep)


def relative_motions(poses: Array) -> Array:
    """float64 [S,4,4] from each scan's frame to the first's, given their poses in the world."""
    motions: Array = np.linalg.solve(poses[0], poses)
    motions[0] = np.eye(4)  # The key frame must not get a rounding error.
    return motions


def accumulate(
    scans: Sequence[Array], motions: Array, lags: Array, values: int, near: tuple[float, float]
) -> LidarSample:
    """Join float32 [M,C] scans. Each has a [4,4] motion into the cloud's frame, and a lag.

    A point keeps its first `values` values, and gets its scan's lag in seconds as the last.
    Points within `near` metres along both x and y lie on the vehicle, and are dropped. `near` has
    one distance for the first scan, and one for the others.
    """
    cloud, ends = np.empty((sum(map(len, scans)), values + 1), np.float32), [0]
    given, kept = (0,) * scans[0].shape[1], (0,) * values  # numba unrolls a kernel for each length
    for number, (scan, motion, lag) in enumerate(zip(scans, motions, lags.tolist(), strict=True)):
        reach = np.float32(near[1] if number else near[0])
        ends.append(_append(scan, motion, lag, reach, cloud, ends[-1], given, kept))
    return LidarSample(read_only(cloud[: ends[-1]]), scan_points=ends[1])


def label_key_scan(sample: LidarSample, labels: Array | None) -> LidarSample:
    """Give the key scan's points their uint8 classes, if any. The added points get no label."""
    sample.own_points = sample.scan_points
    if labels is not None:
        sample.point_labels = np.full(len(sample.points), IGNORE, np.uint8)
        sample.point_labels[: len(labels)] = labels
    return sample


@kernel
def _append(
    scan: Array,
    motion: Array,
    lag: float,
    near: np.float32,
    cloud: Array,
    start: int,
    given: tuple[int, ...],
    kept: tuple[int, ...],
) -> int:
    (a, b, c, d), (e, f, g, h), (i, j, k, m) = motion[0], motion[1], motion[2]
    step, width = len(given), len(kept) + 1
    source, target, at = scan.reshape(-1), cloud.reshape(-1), np.uint64(width * start)
    one, two = np.uint64(1), np.uint64(2)
    for n in range(len(scan)):
        x, y, z = source[step * n], source[step * n + 1], source[step * n + 2]
        target[at] = a * x + b * y + c * z + d
        target[at + one] = e * x + f * y + g * z + h
        target[at + two] = i * x + j * y + k * z + m
        for column in range(3, len(kept)):
            target[at + np.uint64(column)] = source[step * n + column]
        target[at + np.uint64(len(kept))] = lag
        # A near point is overwritten by the next: a branch would be mispredicted too often.
        at += np.uint64(width - width * ((abs(x) < near) & (abs(y) < near)))
    return np.int64(at) // width  # type: ignore[return-value]
