"""Renders a `View`. Each array is resampled once, and only inside the output window."""

import math
from typing import Literal, TypeAlias

import cv2
import numpy as np

from densefeed.samples import Array, FurtherMap, read_only
from densefeed.transforms import bands
from densefeed.transforms.affine import Affine, shift
from densefeed.transforms.kernels import frames as frame_kernels
from densefeed.transforms.kernels import points as point_kernels
from densefeed.transforms.kernels import resample
from densefeed.transforms.kernels.upright import warp_upright
from densefeed.transforms.warps import (
    Clip,
    PixelMap,
    Warped,
    affine_part,
    pixel_grid,
    stages_of,
)

Filter: TypeAlias = Literal["auto", "nearest", "bilinear", "antialiased"]
"""How frames are resampled. "bilinear" is OpenCV's, which aliases on a shrink. "antialiased" is
Pillow's bilinear, which smooths every shrink. "auto" smooths only a shrink of more than 2x."""

_PREFILTER_BEYOND = 2 + 1e-6
_TRANSPOSE = Affine(0.0, 1.0, 0.0, 1.0, 0.0, 0.0)


def image_spans(to_source: Affine, source_size: tuple[int, int], size: tuple[int, int]) -> Array:
    """int32 [H,2]: for each output row, the start and stop of the columns that are not padding."""
    spans = np.empty((size[0], 2), np.int32)
    resample.find_spans(to_source.floats(), source_size, (0, 0, *size), spans)
    return spans


def clear_outside(spans: Array, out: Array, fill: float = 0) -> None:
    """Set `out` [H,W,...] to `fill` outside the spans."""
    if not (spans == (0, out.shape[1])).all():
        columns = np.arange(out.shape[1])
        out[(columns < spans[:, :1]) | (columns >= spans[:, 1:])] = fill


def find_holes(to_source: PixelMap, spans: Array, size: tuple[int, ...]) -> Array | None:
    """bool [H,W]: the padding inside the spans, or None if there is none.

    Only a warp leaves such holes, where it bends an edge of the image.
    """
    if isinstance(to_source, Affine) or (shown := to_source.locate(size)[1]).all():
        return None
    holes = np.logical_not(shown)
    frame_kernels.clear_mask_outside(spans, holes.view(np.uint8))
    return holes if holes.any() else None


def _clear_padding(to_source: PixelMap, spans: Array, out: Array, fill: float) -> None:
    clear_outside(spans, out, fill)
    if (holes := find_holes(to_source, spans, out.shape[:2])) is not None:
        out[holes] = fill


def warp_frame(
    source: Array,
    to_source: PixelMap,
    spans: Array,
    box: tuple[int, ...],
    method: Filter,
    out: Array,
) -> None:
    """[h,w,C] to uint8 or float32 [C,H,W], within the spans and the `box` around them."""
    if out.dtype != np.uint8:
        bands.warp(source, to_source, spans, method, out)
    elif method == "nearest":
        for plane, target in zip(cv2.split(source), out, strict=True):
            warp_mask(read_only(plane), to_source, spans, 0, target)
    elif box[0] < box[2]:
        _warp_bilinear(source, to_source, box, method, out)


def warp_map(source: Array, to_source: PixelMap, spans: Array, fill: float, out: Array) -> None:
    """Like `warp_mask`, for [h,w,...] of any dtype."""
    if isinstance(to_source, Warped):
        index = point_kernels.nearest(to_source.locate(out.shape[:2])[0], source.shape[:2])
        out[...] = source.reshape(-1, *source.shape[2:]).take(index, 0).reshape(out.shape)
        _clear_padding(to_source, spans, out, fill)
        return
    if source.dtype == out.dtype == np.uint8 and source.ndim == 2:
        warp_mask(source, to_source, spans, int(fill), out)
        return
    (xx, xy, x0, yx, yy, y0), (y, x) = to_source, np.ogrid[: out.shape[0], : out.shape[1]]
    upright = xy == 0 and yx == 0
    positions = (yy * y, xx * x) if upright else (yx * x + yy * y, xx * x + xy * y)
    rows, columns = (
        (position + offset + resample.HALF).clip(0, length - 1).astype(np.intp)
        for position, offset, length in zip(positions, (y0, x0), source.shape, strict=False)
    )
    out[...] = source.take(rows[:, 0], 0).take(columns[0], 1) if upright else source[rows, columns]
    clear_outside(spans, out, fill)


def warp_further(source: FurtherMap, to_source: PixelMap, spans: Array, out: Array) -> None:
    """[h,w] or [C,h,w] to `out`, with the map's fill outside the spans."""
    planes = (source.values, out) if out.ndim == 3 else ([source.values], [out])
    for plane, target in zip(*planes, strict=True):
        if not source.bilinear:
            warp_map(plane, to_source, spans, source.fill, target)
        elif isinstance(to_source, Warped):
            points = to_source.locate(target.shape)[0]
            point_kernels.sample_bilinear(plane, points, float(source.fill), target)
            _clear_padding(to_source, spans, target, source.fill)
        else:
            resample.warp_bilinear(plane, to_source.floats(), spans, float(source.fill), target)


def warp_mask(source: Array, to_source: PixelMap, spans: Array, fill: int, out: Array) -> None:
    """uint8 [h,w] to uint8 [H,W] by the nearest pixel, with `fill` outside the spans."""
    if isinstance(to_source, Warped):
        warp_map(source, to_source, spans, fill, out)
    else:
        resample.warp_nearest(source, to_source.floats(), spans, fill, out)


def count_labels(label: Array, to_source: PixelMap, size: tuple[int, int]) -> Array:
    """Count the pixels of each label value in a window of `size`, without padding.

    Returns int64 [256], or [65536] for uint16 labels.
    """
    if isinstance(to_source, Warped) or to_source.xx == 0:  # warped, or turned on its side
        points, shown = Warped((*stages_of(to_source), Clip(label.shape))).locate(tuple(size))
        values = label.take(point_kernels.nearest(points, label.shape))
        return np.bincount(values[shown.ravel()], minlength=256**label.itemsize)
    return resample.count_nearest(label, to_source.floats(), (size[0], size[1]))


def is_balanced(label: Array, to_source: PixelMap, size: tuple[int, int], share: float) -> bool:
    """Whether an axis-aligned window of `size` has labelled pixels, and every class takes less
    than `share` of them. `share` must be below 1."""
    if isinstance(to_source, Affine) and to_source.xx != 0 and size[1] < 1 << 16:
        ignore = 256**label.itemsize - 1
        common, labelled = resample.count_common(
            label, to_source.floats(), (size[0], size[1]), ignore
        )
        if common >= share * labelled:
            return False
        if labelled - common < share * labelled:
            return True
    counts = count_labels(label, to_source, size)[:-1]
    return bool(counts.max() < share * counts.sum())


def warp_flow(
    source: Array,
    to_source: tuple[PixelMap, PixelMap],
    spans: Array,
    flow: Array,
    valid: Array,
    *,
    mode: int = resample.BILINEAR,
    limit: float = math.inf,
) -> None:
    """Resample flow [h,w,2] to `flow` [2,H,W] and `valid` [H,W]. Each frame has its own map.

    With the frames mapped by T1 and T2, the new flow at T1(p) is T2(p + f(p)) - T1(p).
    """
    first, second = to_source
    if isinstance(first, Warped) or isinstance(second, Warped):
        # A warp always applies to all frames.
        assert isinstance(first, Warped) and isinstance(second, Warped)
        vectors = _follow_flow(source, first, second, valid.shape, mode != resample.BILINEAR)
        valid[...] = (np.abs(vectors) < limit).all(0)
        _clear_padding(first, spans, valid, False)
        flow[...] = np.where(valid, vectors, np.float32(0))
        return
    forward = second.inverse()
    # The drift is the flow that results from the two frames having different maps. It is exactly
    # zero if they share a map, so that crops and flips are lossless.
    both = Affine() if first == second else forward @ first
    drift = both._replace(xx=both.xx - 1, yy=both.yy - 1)
    maps = first.floats(), forward.floats(), drift.floats()
    resample.warp_flow(read_only(source), *maps, mode, float(limit), spans, flow, valid)


def _follow_flow(
    source: Array, first: Warped, second: Warped, size: tuple[int, ...], nearest: bool
) -> Array:
    """float32 [2,H,W]: the flow between two warped frames, with NaN where it is unknown."""
    starts = first.locate(size)[0]
    ends = starts.copy()
    point_kernels.add_flow(ends, source, nearest)
    second.forward(ends)
    if first.folds:
        first.forward(returned := starts.copy())
        ends[np.isnan(returned)] = np.nan
    ends -= pixel_grid(size)
    return ends.reshape(2, *size)


def _remap(source: Array, to_source: Warped, out: Array) -> None:
    """Bilinear, from uint8 [h,w,3] to [3,H,W]."""
    points, shown = to_source.locate(out.shape[1:])
    mask = None if shown.all() else shown.view(np.uint8)
    maps, used = [], []
    for positions in points.reshape(2, *shown.shape):
        low, high = cv2.minMaxLoc(positions, mask)[:2]
        used.append(slice(max(int(low), 0), int(high) + 2))
        maps.append(positions - np.float32(used[-1].start))
    # OpenCV remaps four channels over twice as fast as three.
    pixels = cv2.cvtColor(source[used[1], used[0]], cv2.COLOR_RGB2RGBA)
    warped = cv2.remap(pixels, maps[0], maps[1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    point_kernels.split_rgba(warped, out)


def _warp_bilinear(
    source: Array, to_source: PixelMap, box: tuple[int, ...], method: Filter, out: Array
) -> None:
    top, left, bottom, right = box
    if isinstance(to_source, Affine) and to_source.xx == to_source.yy == 0:  # a quarter turn
        turned = np.empty((len(out), right - left, bottom - top), out.dtype)
        to_turned = to_source @ shift(left, top) @ _TRANSPOSE
        _warp_bilinear(source, to_turned, (0, 0, *turned.shape[1:]), method, turned)
        for plane, target in zip(turned, out, strict=True):
            target[top:bottom, left:right] = cv2.transpose(plane)
        return
    rough, shrink = affine_part(to_source), max(bands.shrink_factors(to_source))
    upright = isinstance(to_source, Affine) and rough.xy == 0 and rough.yx == 0
    if method == "antialiased" and upright and shrink > 1:
        frame_kernels.shrink_upright(source, rough.floats(), box, out)
        return
    if method != "bilinear" and shrink > _PREFILTER_BEYOND:
        source, to_source = bands.averaged_down(source, to_source)
    if isinstance(to_source, Warped):
        _remap(source, to_source, out)
        return
    x, y = round(to_source.x0), round(to_source.y0)
    if to_source == shift(x, y) and source.shape[1] == right - left:  # usual after `View.bake`
        frame_kernels.place_planar(source[top + y : bottom + y], top, left, out)
        return
    if upright:
        warp_upright(source, to_source.floats(), box, out)
        return
    warped = cv2.warpAffine(
        source,
        np.array(to_source @ shift(left, top), np.float64).reshape(2, 3),
        (right - left, bottom - top),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,  # Black would bleed into the image's edge.
    )
    frame_kernels.place_planar(warped, top, left, out)
