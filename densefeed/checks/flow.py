"""Checks that a sample's flow really maps frame 1 onto frame 2."""

from collections.abc import Container, Iterator

import cv2
import numpy as np

from densefeed.checks.findings import Examination, Problem, darkness
from densefeed.datamodules.flow.frame_fit import (
    CONVINCING,
    FEWEST_POINTS,
    beats,
    detail,
    mismatch,
    stride_for,
    warp,
    warp_errors,
)
from densefeed.datamodules.flow.reader import is_png
from densefeed.formats.flow import PngEncoding, split_valid
from densefeed.formats.stretch import stretched
from densefeed.loading.files import Files
from densefeed.samples import Array, FlowSample

_UNRELATED = 0.8  # a warp error above this is no better than chance
_SLACK = 0.1  # the margin by which an alternative's warp error must win
_FAINTEST = 1  # grey levels; with less texture than this, no flow can be judged
_COARSE_SIDES = (64, 256)  # OpenCV's estimator needs a square with room for its pyramid


def warp_difference(frames: tuple[Array, ...], flow: Array, valid: Array) -> tuple[Array, Array]:
    """float32 [H,W]: the mean absolute difference (0 to 255) between frame 1 and warped frame 2.

    It also returns the mask of valid pixels whose target lies inside frame 2.
    """
    y, x = np.indices(valid.shape, np.float32)
    warped, inside = warp(frames[1], x + flow[..., 0], y + flow[..., 1])
    difference = cv2.absdiff(frames[0], warped).astype(np.float32) @ np.full(3, 1 / 3, np.float32)
    return difference, inside & valid


def examine(
    sample: FlowSample, encoding_problem: Problem | None = None, roles: Container[str] = ("flow",)
) -> Examination:
    """Check the forward and the backward flow, if the record's `roles` include a file for them.

    A wrong PNG encoding explains any other fault of the flow, so it is reported alone.
    """
    dark = darkness(sample.frames[0], "frame1") or darkness(sample.frames[1], "frame2")
    if encoding_problem:
        return Examination(sample.frames, [encoding_problem, *dark])
    problems = list(dark)
    for role, pair in (("flow", sample), ("flow_backward", sample.pair(1, 0))):
        if role in roles and pair.flow is not None:
            problems += _problems(stretched(pair.frames), pair.flow, role)
    return Examination(sample.frames, problems)


def wrong_encoding(sample: FlowSample, files: Files, chosen: PngEncoding | None) -> Problem | None:
    """An error if the flow in a PNG fits the frames clearly better in another encoding."""
    if not (chosen and is_png(files.record)):
        return None
    errors = warp_errors(sample.frames, files)
    best = min(errors, key=errors.__getitem__)
    if errors[best] > CONVINCING or not beats(errors[best], errors[chosen]):
        return None
    cause = (
        f"fits its frames in the encoding {best}: the warp error is {errors[best]:.2f}, against"
        f" {errors[chosen]:.2f} as {chosen}"
    )
    return Problem("error", "flow", cause, f"Set dataset.png_encoding={best}.")


def _problems(frames: tuple[Array, ...], marked: Array, role: str) -> Iterator[Problem]:
    """Yield at most one fault of the flow `marked`: [H,W,2], with its unknown vectors marked."""
    stride = stride_for(marked)
    flow, valid = split_valid(marked[::stride, ::stride])
    if valid.sum() < FEWEST_POINTS:  # too few to judge by
        if not split_valid(marked)[1].any():
            yield Problem("warning", role, "has no known vector", "Check how it was exported.")
        return
    greys = [cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in frames]
    first, second = (detail(grey) for grey in greys)
    first = first[::stride, ::stride]
    y, x = np.indices(valid.shape, np.float32) * np.float32(stride)
    u, v = flow[..., 0], flow[..., 1]

    def error(u: Array, v: Array) -> float:
        warped, inside = warp(second, x + u, y + v)
        counted = inside & valid
        return mismatch(first[counted], warped[counted])

    stored = error(u, v)
    start, end = (1, 2) if role == "flow" else (2, 1)
    alternatives = {
        f"is negated, or runs from frame {end} to frame {start}": error(-u, -v),
        "has u and v swapped": error(v, u),
        "has u negated": error(-u, v),
        "has v negated": error(u, -v),
    }
    cause, best = min(alternatives.items(), key=lambda item: item[1])
    still, estimated = error(0 * u, 0 * v), error(*_estimate(greys, x, y))
    errors = (
        f"the warp error is {stored:.2f}, against {still:.2f} with no flow and {estimated:.2f} with"
        " a rough estimate"
    )
    fix = "Check that it is the flow of these two frames, and is measured in their pixels."
    # Fog and occlusion raise the error too, so a fault needs an alternative that does better.
    if beats(best, stored) and not beats(min(still, estimated), best - _SLACK):
        cause += f": the warp error is {stored:.2f} as stored, and {best:.2f} with that undone"
        fix = f"Export it as (u right, v down) from frame {start} to {end}."
        yield Problem("error", role, cause, fix)
    elif beats(still, stored) or (stored > _UNRELATED and estimated < CONVINCING):
        yield Problem("error", role, f"seems to belong to another pair: {errors}", fix)
    elif beats(estimated + _SLACK, stored):
        yield Problem("warning", role, f"fits its frames poorly: {errors}", fix)
    elif stored > _UNRELATED and max(first.std(), second.std()) > _FAINTEST:
        fix = "Check that the two frames follow each other, and that the flow is theirs."
        yield Problem("warning", role, f"fits its frames no better than chance: {errors}", fix)


def _estimate(greys: list[Array], x: Array, y: Array) -> tuple[Array, Array]:
    """A coarse u and v at the points, from the frames alone."""
    side = int(np.clip(min(greys[0].shape), *_COARSE_SIDES))
    first, second = (cv2.resize(g, (side, side), interpolation=cv2.INTER_AREA) for g in greys)
    estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    estimator.setFinestScale(1)
    coarse = estimator.calc(first, second, None)  # type: ignore[call-overload]
    down, across = (length / side for length in greys[0].shape)
    flow = warp(coarse, (x + 0.5) / across - 0.5, (y + 0.5) / down - 0.5)[0]
    return flow[..., 0] * across, flow[..., 1] * down
