"""Carries out a `View`: each array is resampled once, and only where the output lies."""

import math

import cv2
import numpy as np

from densefeed.samples import Array
from densefeed.transforms.affine import Affine, resize, shift
from densefeed.transforms.kernels import frames as frame_kernels
from densefeed.transforms.kernels import resample
from densefeed.transforms.view import View

_PREFILTER_BEYOND = 2 + 1e-6


def picture_spans(to_source: Affine, source_size: tuple[int, int], size: tuple[int, int]) -> Array:
    """int32 [H,2]: each output row's first column of picture, and the one past its last."""
    spans = np.empty((size[0], 2), np.int32)
    resample.find_spans(_plain(to_source), source_size, (0, 0, *size), spans)
    return spans


def render_frames(view: View, edge: bool, frames: Array, padding: Array) -> Array:
    """Fill `frames`, uint8 [F,3,H,W], and `padding`, bool [F,H,W]. Returns the spans [F,H,2]."""
    spans = np.empty((len(frames), view.size[0], 2), np.int32)
    window = view.window or (0, 0, *view.size)
    for number, (source, to_source) in enumerate(
        zip(view.sample.frames, view.to_source, strict=True)
    ):
        box = resample.find_spans(_plain(to_source), view.sample.size, window, spans[number])
        if view.nearest:
            for plane, target in zip(cv2.split(source), frames[number], strict=True):
                plane.flags.writeable = False  # as labels are, so that one compiled kernel serves
                warp_mask(plane, to_source, spans[number], 0, target)
        elif box[0] < box[2]:
            _warp_bilinear(source, to_source, box, frames[number])
    for edit in view.edits:
        edit(frames, spans)
    frame_kernels.fill_padding(frames, spans, edge, padding)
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


def _warp_bilinear(source: Array, to_source: Affine, box: tuple[int, ...], out: Array) -> None:
    # Bilinear taps skip pixels once a shrink passes 2x, so average the source down first.
    step_x, step_y = math.hypot(*to_source[0:2]), math.hypot(*to_source[3:5])
    if max(step_x, step_y) > _PREFILTER_BEYOND:
        height, width = source.shape[:2]
        small = (math.ceil(height / max(step_y, 1)), math.ceil(width / max(step_x, 1)))
        source = cv2.resize(source, small[::-1], interpolation=cv2.INTER_AREA)
        source.flags.writeable = False  # as decoded frames are, so that one compiled kernel serves
        to_source = resize((height, width), small) @ to_source
    if to_source.xy == 0 and to_source.yx == 0:
        frame_kernels.warp_upright(source, _plain(to_source), box, out)
        return
    top, left, bottom, right = box
    warped = cv2.warpAffine(
        source,
        np.array(to_source @ shift(left, top), np.float64).reshape(2, 3),
        (right - left, bottom - top),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,  # or black would bleed into the picture's edge
    )
    frame_kernels.place_planar(warped, top, left, out)


def _plain(affine: Affine) -> tuple[float, ...]:
    return tuple(map(float, affine))  # numba is slow to type a named tuple
