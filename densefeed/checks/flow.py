"""Whether a sample's flow really carries frame 1 onto frame 2."""

import math

import cv2
import numpy as np

from densefeed.checks.examination import Examination, Problem
from densefeed.formats.flow import split_valid
from densefeed.samples import Array, FlowSample

_POINTS = 40_000
_FEWEST_POINTS = 200
_CLEAR_GAIN, _CLEAR_LEVELS = 0.75, 1.0  # an alternative must beat the label by both
_NUDGE = 2.0


def warp_difference(frames: tuple[Array, ...], flow: Array, valid: Array) -> tuple[Array, Array]:
    """float32 [H,W]: the mean absolute difference (0 to 255) between frame 1 and warped frame 2.

    Also returns where it counts: known pixels whose target lies inside frame 2.
    """
    y, x = np.indices(valid.shape, np.float32)
    difference, inside = _difference(frames[0], frames[1], x + flow[..., 0], y + flow[..., 1])
    return difference, inside & valid


def _difference(first: Array, second: Array, x: Array, y: Array) -> tuple[Array, Array]:
    height, width = second.shape[:2]
    inside = (x >= 0) & (x <= width - 1) & (y >= 0) & (y <= height - 1)
    x, y = x.clip(0, width - 1), y.clip(0, height - 1)
    warped = cv2.remap(second, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return cv2.absdiff(first, warped).astype(np.float32) @ np.full(3, 1 / 3, np.float32), inside


def examine(sample: FlowSample) -> Examination:
    problem = None if sample.flow is None else _problem(sample.frames, sample.flow)
    return Examination(sample.frames, [problem] if problem else [])


def _problem(frames: tuple[Array, ...], marked: Array) -> Problem | None:
    stride = max(1, math.isqrt(marked.shape[0] * marked.shape[1] // _POINTS))
    flow, valid = split_valid(marked[::stride, ::stride])
    if valid.sum() < _FEWEST_POINTS:
        if split_valid(marked)[1].any():
            return None  # too little to judge by
        return Problem("warning", "flow", "has no known vector", "See how it was exported.")
    first = np.ascontiguousarray(frames[0][::stride, ::stride])
    y, x = np.indices(valid.shape, np.float32) * np.float32(stride)
    u, v = flow[..., 0], flow[..., 1]

    def error(u: Array, v: Array) -> float:
        difference, inside = _difference(first, frames[1], x + u, y + v)
        counted = inside & valid
        return float(difference[counted].mean()) if counted.sum() >= _FEWEST_POINTS else math.inf

    stored, still = error(u, v), error(0 * u, 0 * v)
    alternatives = {
        "is negated, or runs from frame 2 to frame 1": error(-u, -v),
        "has u and v swapped": error(v, u),
        "has u negated": error(-u, v),
        "has v negated": error(u, -v),
    }
    cause, best = min(alternatives.items(), key=lambda item: item[1])
    if (
        best < _CLEAR_GAIN * min(stored, still)
        and best < stored - _CLEAR_LEVELS
        and stored < math.inf
    ):
        cause += f": the warp error is {stored:.1f} as stored, and {best:.1f} with that undone"
        return Problem("error", "flow", cause, "Export it as (u right, v down) from frame 1 to 2.")
    # True flow sits in a dip of the error, even in fog. Another pair's flow does not.
    nudges = ((_NUDGE, 0), (-_NUDGE, 0), (0, _NUDGE), (0, -_NUDGE))
    in_a_dip = stored < min(error(u + du, v + dv) for du, dv in nudges)
    worse_than_none = still < _CLEAR_GAIN * stored and still < stored - _CLEAR_LEVELS
    if (
        3 * _CLEAR_LEVELS < stored < math.inf
        and stored > _CLEAR_GAIN * still
        and (worse_than_none or not in_a_dip)
    ):
        cause = (
            f"seems to belong to another pair: the warp error is {stored:.1f}, and {still:.1f} with"
            " no flow at all"
        )
        return Problem("error", "flow", cause, "Pair each flow file with its own frames, by name.")
    return None
