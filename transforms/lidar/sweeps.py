"""Joins a scan and the sweeps before it into one cloud."""

from collections.abc import Sequence

import numpy as np

from densefeed.compiled import kernel
from densefeed.samples import Array, read_only

_NEAR = np.float32(1)  # A point within this many metres along x and y is on the car itself.


def accumulate(scans: Sequence[Array], motions: Array, lags: Array) -> tuple[Array, int]:
    """Return the joined cloud, and the number of its points that came from the first scan.

    The cloud is float32 [N,5]: x, y, z, intensity and time lag. Each scan is float32 [M,5], and has
    a [4,4] motion into the cloud's frame and a lag in seconds.
    """
    cloud, ends = np.empty((sum(map(len, scans)), 5), np.float32), [0]
    for scan, motion, lag in zip(scans, motions, lags.tolist(), strict=True):
        ends.append(_append(scan, motion, lag, cloud, ends[-1]))
    return read_only(cloud[: ends[-1]]), ends[1]


@kernel
def _append(scan: Array, motion: Array, lag: float, cloud: Array, start: int) -> int:
    (a, b, c, d), (e, f, g, h), (i, j, k, m) = motion[0], motion[1], motion[2]
    source, target, at = scan.reshape(-1), cloud.reshape(-1), np.uint64(5 * start)
    one, two, three, four = np.uint64(1), np.uint64(2), np.uint64(3), np.uint64(4)
    for n in range(len(scan)):
        x, y, z = source[5 * n], source[5 * n + 1], source[5 * n + 2]
        target[at] = a * x + b * y + c * z + d
        target[at + one] = e * x + f * y + g * z + h
        target[at + two] = i * x + j * y + k * z + m
        target[at + three], target[at + four] = source[5 * n + 3], lag
        # A near point is overwritten by the next: a branch would be mispredicted too often.
        at += np.uint64(5 - 5 * ((abs(x) < _NEAR) & (abs(y) < _NEAR)))
    return np.int64(at) // 5  # type: ignore[return-value]
