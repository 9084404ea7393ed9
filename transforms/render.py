"""Carries out a `View`: each array is resampled once, and only where the output lies."""

import math

import cv2
import numpy as np

from densefeed.samples import Array
from densefeed.transforms.affine import Affine, resize
from densefeed.transforms.kernels import resample
from densefeed.transforms.view import View

_PREFILTER_BEYOND = 2 + 1e-6


def picture_spans(
    to_source: Affine,
    source_size: tuple[int, int],
    size: tuple[int, int],
    window: tuple[int, int, int, int] | None = None,
) -> Array:
    """int32 [H,2]: each output row's first column of picture, and the one past its last."""
    spans = np.empty((size[0], 2), np.int32)
    resample.find_spans(_plain(to_source), source_size, window or (0, 0, *size), spans)
    return spans


def render_frames(view: View, edge: bool, frames: Array, padding: Array) -> Array:
    """Fill `frames`, uint8 [F,3,H,W], and `padding`, bool [F,H,W]. Returns the spans [F,H,2]."""
    sizes = (view.sample.size, view.size, view.window)
    spans = np.array([picture_spans(to_source, *sizes) for to_source in view.to_source])
    for source, to_source, out, own in zip(
        view.sample.frames, view.to_source, frames, spans, strict=True
    ):
        if view.nearest:
            for plane, target in zip(cv2.split(source), out, strict=True):
                plane.flags.writeable = False  # as labels are, so that one compiled kernel serves
                warp_mask(plane, to_source, own, 0, target)
        else:
            _warp_bilinear(source, to_source, out)
    for edit in view.edits:
        edit(frames, spans)
    for frame, own, mask in zip(frames, spans, padding, strict=True):
        resample.fill_padding(frame, own, edge, mask)
    return spans


def warp_mask(source: Array, to_source: Affine, spans: Array, fill: int, out: Array) -> None:
    """uint8 [h,w] to uint8 [H,W] by the nearest pixel, with `fill` outside the spans."""
    resample.warp_nearest(source, _plain(to_source), spans, fill, out)


def count_labels(label: Array, to_source: Affine, size: tuple[int, int]) -> Array:
    """int64 [256]: each value's pixels in an upright window of `size`, padding aside."""
    spans = picture_spans(to_source, (label.shape[0], label.shape[1]), size)
    return resample.count_nearest(label, _plain(to_source), spans)


def warp_flow(
    source: Array,
    to_source: tuple[Affine, Affine],
    spans: Array,
    flow: Array,
    valid: Array,
    *,
    nearest: bool = False,
    limit: float = math.inf,
) -> None:
    """Marked flow [h,w,2] to `flow` [2,H,W] and `valid` [H,W], each frame under its own map.

    With the frames mapped by T1 and T2, the new flow at T1(p) is T2(p + f(p)) - T1(p).
    """
    first, second = to_source
    forward = second.inverse()
    # Exactly zero where the frames share a map, so that plain crops and flips lose no bit.
    both = Affine() if first == second else forward @ first
    drift = both._replace(xx=both.xx - 1, yy=both.yy - 1)
    maps = _plain(first), _plain(forward), _plain(drift)
    resample.warp_flow(source, *maps, nearest, float(limit), spans, flow, valid)


def _warp_bilinear(source: Array, to_source: Affine, out: Array) -> None:
    # Bilinear taps skip pixels once a shrink passes 2x, so average the source down first.
    step_x, step_y = math.hypot(*to_source[0:2]), math.hypot(*to_source[3:5])
    if max(step_x, step_y) > _PREFILTER_BEYOND:
        height, width = source.shape[:2]
        small = (math.ceil(height / max(step_y, 1)), math.ceil(width / max(step_x, 1)))
        source = cv2.resize(source, small[::-1], interpolation=cv2.INTER_AREA)
        to_source = resize((height, width), small) @ to_source
    warped = cv2.warpAffine(
        source,
        np.array(to_source, np.float64).reshape(2, 3),
        (out.shape[2], out.shape[1]),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,  # or black would bleed into the picture's edge
    )
    cv2.split(warped, list(out))


def _plain(affine: Affine) -> tuple[float, ...]:
    return tuple(map(float, affine))  # numba is slow to type a named tuple
