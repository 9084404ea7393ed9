"""Tests whether a point field, such as a time or an id, survives conversion to float32."""

import re

import numpy as np

from densefeed.samples import Array

_SAMPLED = 256
_NEGLIGIBLE = 5e-5  # about float32's largest error for a value under 2,048
_SHARE_OF_GAP = 0.01
_LARGEST_EXACT = 1 << 24
_LARGEST_ORIGIN = 4e18  # the difference of two such numbers fits int64
_TIME = re.compile(r"(?i)^ts?$|time|stamp")


def loses_precision(name: str, values: Array) -> bool:
    """Whether float32 would change a whole number in [N] values, or blur the gaps between them.

    A time is judged by its gaps, even if it is a whole number of nanoseconds.
    """
    if np.can_cast(values.dtype, np.float32):
        return False
    with np.errstate(over="ignore", invalid="ignore"):
        if values.dtype.kind in "iu" and not _TIME.search(name):
            large = values[(values > _LARGEST_EXACT) | (values < -_LARGEST_EXACT)]
            return bool((large.astype(np.float32).astype(values.dtype) != large).any())
        distinct = _distinct(values).astype(np.float64)
        errors = np.abs(distinct.astype(np.float32) - distinct)
    # Errors are compared with gaps, not the range, since invalid points may have the time 0.
    gaps = np.diff(distinct, prepend=-np.inf, append=np.inf)
    nearest = np.minimum(gaps[:-1], gaps[1:]) if len(distinct) > 1 else 0.1
    blurred = errors > np.maximum(_NEGLIGIBLE, _SHARE_OF_GAP * nearest)
    return bool(blurred.sum() > len(distinct) // 16)  # a few stray values do not count


def whole_middle(values: Array) -> int:
    """A whole number near the median of the distinct values in [N]."""
    distinct = _distinct(values)
    return int(distinct[len(distinct) // 2]) if len(distinct) else 0


def less_origin(values: Array, origin: int) -> Array:
    """[N] values minus `origin`. Integers stay integers, since float64 would round nanoseconds."""
    if values.dtype.kind in "iu" and values.max(initial=0) < _LARGEST_ORIGIN:
        return values.astype(np.int64) - origin
    return values.astype(np.float64) - origin


def _distinct(values: Array) -> Array:
    """The sorted distinct values of an evenly spaced sample, without NaN and infinity."""
    some = values[:: 1 + len(values) // _SAMPLED]
    return np.unique(some[np.abs(some) < _LARGEST_ORIGIN])
