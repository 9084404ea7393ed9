"""Guesses the width of a headerless cloud, which is the number of values in each point."""

import numpy as np

from densefeed.compiled import brief_kernel
from densefeed.samples import Array

_FEWEST, _MOST = 3, 12
_ROWS, _CLEARLY_BETTER = 1000, 0.8
_ALIGNED = 0.99  # the cosine of 8 degrees
_VALUES_SAMPLED = 1200
_SUSPECT = 0.9  # a width is suspect if another one has under this share of its dissimilarity


def better_width(points: Array) -> int | None:
    """A width that fits [N,C] points clearly better than C, or None.

    At a wrong width, each column mixes all the features, so its values vary more.
    """
    values, widths = np.abs(points.ravel()[: _ROWS * _MOST]), range(_FEWEST, _MOST + 1)
    if len(values) < _ROWS // 4 or points.shape[1] > _MOST:
        return None
    ranks = np.searchsorted(np.sort(values), values)  # ranks do not depend on a feature's unit
    spread = {w: ranks[: len(ranks) // w * w].reshape(-1, w).var(0).mean() for w in widths}
    best = next(w for w in widths if spread[w] * _CLEARLY_BETTER <= min(spread.values()))
    return best if spread[best] < _CLEARLY_BETTER * spread[points.shape[1]] else None


def follows_beams(points: Array) -> bool:
    """Whether most [N,C] points have nearly the same azimuth as the previous point.

    This holds where a sensor fires its beams in turn. It fails if the rows are cut too short.
    """
    xy = points[:_ROWS, :2].astype(np.float64)
    with np.errstate(invalid="ignore"):
        lengths = np.hypot(*xy.T)
        aligned = (xy[1:] * xy[:-1]).sum(1) > _ALIGNED * lengths[1:] * lengths[:-1]
    return bool(aligned.mean() > 0.5)


@brief_kernel
def has_doubtful_width(points: Array) -> bool:
    """A quick test of float32 [N,C] points, to decide whether to run the slower `better_width`.

    It is true if values are more alike at some other distance than at the distance C.
    """
    given, values = points.shape[1], points.reshape(-1)
    if given > _MOST or len(values) <= _MOST:
        return False
    # Three stretches are sampled, since a cloud may start with nothing but zeros or NaN.
    length = min(_VALUES_SAMPLED, len(values) - _MOST) // 3
    unlikeness = np.zeros(_MOST + 1, np.float32)
    for start in (0, (len(values) - _MOST) // 3, (len(values) - _MOST) // 3 * 2):
        for i in range(start, start + length):
            for width in range(_FEWEST, _MOST + 1):
                a, b = abs(values[i]), abs(values[i + width])
                share = abs(a - b) / (a + b)
                unlikeness[width] += share if share > 0 else np.float32(0)
    return bool(unlikeness[_FEWEST:].min() < _SUSPECT * unlikeness[given])
