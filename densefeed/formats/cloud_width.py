"""How many values a point has, in a cloud with no header to say so."""

import numpy as np

from densefeed.compiled import brief_kernel
from densefeed.samples import Array

_FEWEST, _MOST = 3, 12
_ROWS, _CLEARLY_BETTER = 1000, 0.8
_ALIGNED = 0.99  # the cosine of 8 degrees
_GLANCE, _SUSPECT = 1200, 0.9  # values; and a share of the given width's unlikeness


def better_width(points: Array) -> int | None:
    """The width that fits [N,C] points clearly better than C, if there is one.

    Cut at the wrong width, the columns each mix all the features.
    """
    values, widths = np.abs(points.ravel()[: _ROWS * _MOST]), range(_FEWEST, _MOST + 1)
    if len(values) < _ROWS // 4 or points.shape[1] > _MOST:
        return None
    ranks = np.searchsorted(np.sort(values), values)  # so that no feature's unit counts
    spread = {w: ranks[: len(ranks) // w * w].reshape(-1, w).var(0).mean() for w in widths}
    best = next(w for w in widths if spread[w] * _CLEARLY_BETTER <= min(spread.values()))
    return best if spread[best] < _CLEARLY_BETTER * spread[points.shape[1]] else None


def follows_beams(points: Array) -> bool:
    """Whether most [N,C] points lie in nearly the direction of the point before, seen from above.

    That is so where a sensor fires its beams in turn, and not where every second row is no point.
    """
    places = points[:_ROWS, :2].astype(np.float64)
    with np.errstate(invalid="ignore"):
        lengths = np.hypot(*places.T)
        aligned = (places[1:] * places[:-1]).sum(1) > _ALIGNED * lengths[1:] * lengths[:-1]
    return bool(aligned.mean() > 0.5)


@brief_kernel
def has_doubtful_width(points: Array) -> bool:
    """Whether float32 [N,C] points are worth the millisecond that `better_width` takes.

    It is so if values that lie another width apart are more alike than those that lie C apart.
    """
    given, values = points.shape[1], points.reshape(-1)
    if given > _MOST or len(values) <= _MOST:
        return False
    # Three stretches, as a cloud may start with nothing but zeros or NaN.
    length = min(_GLANCE, len(values) - _MOST) // 3
    unlikeness = np.zeros(_MOST + 1, np.float32)
    for start in (0, (len(values) - _MOST) // 3, (len(values) - _MOST) // 3 * 2):
        for i in range(start, start + length):
            for width in range(_FEWEST, _MOST + 1):
                a, b = abs(values[i]), abs(values[i + width])
                share = abs(a - b) / (a + b)
                unlikeness[width] += share if share > 0 else np.float32(0)
    return bool(unlikeness[_FEWEST:].min() < _SUSPECT * unlikeness[given])
