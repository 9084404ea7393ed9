"""Renders and edits frames that are not 8-bit RGB. They become float32 [F,C,H,W], in stored units.

Such frames have no fixed black and white. An edit therefore takes each band's lowest and highest
value in the view as its black and white, and clips nothing.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import TypeVar

import cv2
import numpy as np

from densefeed.errors import ConfigError
from densefeed.samples import Array, ImageSample, is_rgb8, read_only
from densefeed.transforms.affine import resize
from densefeed.transforms.kernels import bands as kernels
from densefeed.transforms.kernels.frames import clear_mask_outside, fill_padding
from densefeed.transforms.warps import PixelMap, Warped, affine_part, chained

_S = TypeVar("_S")


def require_rgb8(sample: ImageSample, what: str, fix: str = "Leave it out") -> None:
    """Refuse an operation that is defined only for 8-bit RGB. `what` is its name."""
    if not is_rgb8(frame := sample.frames[0]):
        raise ConfigError(
            f"{what} needs 8-bit RGB, but the images are {frame.shape[2]}-channel {frame.dtype}."
            f" {fix}, or make the images 8-bit RGB with dataset.value_range and one or three"
            " dataset.bands."
        )


def optional(step: _S) -> _S:
    """Mark a step that came with a config option, so that the user did not ask for it by name.

    On images that are not 8-bit RGB, it skips the operations that need them, and raises no error.
    """
    vars(step)["_is_optional"] = True
    return step


def has_colors(step: object, sample: ImageSample, what: str, fix: str = "Leave it out") -> bool:
    """Whether the sample is 8-bit RGB. If not, `what` is refused, unless its step is `optional`."""
    if not getattr(step, "_is_optional", False):
        require_rgb8(sample, what, fix)
    return is_rgb8(sample.frames[0])


def rendered_type(frames: Sequence[Array]) -> type:
    return np.uint8 if is_rgb8(frames[0]) else np.float32


def empty_frames(frames: Sequence[Array], size: tuple[int, int]) -> Array:
    """Uninitialised [F,C,H,W] into which a sample's `frames` can be rendered."""
    return np.empty((len(frames), frames[0].shape[2], *size), rendered_type(frames))


def interleaved(frame: Array) -> Array:
    """[C,H,W] to [H,W,C]."""
    if len(frame) in (3, 4):  # OpenCV is faster, but limits the number of channels
        return np.asarray(cv2.merge(list(frame)))
    return np.ascontiguousarray(frame.transpose(1, 2, 0))


def shrink_factors(to_source: PixelMap) -> tuple[float, float]:
    """Roughly how many source pixels one output pixel spans, along x and along y."""
    rough = affine_part(to_source)
    return math.hypot(*rough[0:2]), math.hypot(*rough[3:5])


def averaged_down(source: Array, to_source: PixelMap) -> tuple[Array, PixelMap]:
    """Average [h,w,C] down to about the output's scale, and return the map to that smaller frame.

    Bilinear sampling alone would skip pixels once a shrink passes 2x.
    """
    (height, width, _), (along_x, along_y) = source.shape, shrink_factors(to_source)
    small = (math.ceil(height / max(along_y, 1)), math.ceil(width / max(along_x, 1)))
    shrink = functools.partial(cv2.resize, dsize=small[::-1], interpolation=cv2.INTER_AREA)
    if is_rgb8(source):
        shrunk = shrink(source)
    else:
        shrunk = np.dstack([shrink(band.astype(np.float32)) for band in source.transpose(2, 0, 1)])
    return read_only(shrunk), chained(resize((height, width), small), to_source)


def warp(source: Array, to_source: PixelMap, spans: Array, method: str, out: Array) -> None:
    """[h,w,C] to float32 [C,H,W], within the spans. `method` is a `render.Filter`."""
    largest_shrink = {"auto": 2, "antialiased": 1}.get(method, math.inf)
    if max(shrink_factors(to_source)) > largest_shrink + 1e-6:
        source, to_source = averaged_down(source, to_source)
    if isinstance(to_source, Warped):
        kernels.sample(source, to_source.locate(out.shape[1:])[0], method == "nearest", out)
        return
    upright = to_source.xy == 0 and to_source.yx == 0
    kernel = kernels.warp_upright if upright else kernels.warp
    kernel(source, to_source.floats(), spans, method == "nearest", out)


def run_edits(edits: Sequence[Callable[[Array, Array], None]], frames: Array, spans: Array) -> None:
    """Run a view's edits. While they run, a pixel with no data holds the mean of its band."""
    gaps = None
    if edits and frames.dtype != np.uint8:
        fill_padding(frames, spans, False, np.empty(frames[:, 0].shape, bool))
        gaps = _gaps(frames)
    if gaps is not None:
        np.copyto(frames, extremes_and_means(frames, spans, gaps)[2], where=gaps[:, None])
    for edit in edits:
        edit(frames, spans)
    if gaps is not None:
        np.copyto(frames, np.nan, where=gaps[:, None])


def pad_gaps(frames: Array, padding: Array) -> None:
    """Turn the pixels of rendered `frames` that have no data into `padding`, bool [F,H,W]."""
    if frames.dtype != np.uint8 and (gaps := _gaps(frames)) is not None:
        padding |= gaps
        np.copyto(frames, 0, where=gaps[:, None])


def _gaps(frames: Array) -> Array | None:
    """bool [F,H,W]: the pixels with NaN in any band. It is None if there are none."""
    return np.asarray(np.isnan(frames).any(1)) if np.isnan(frames.max()) else None


def extremes_and_means(frames: Array, spans: Array, gaps: Array | None = None) -> Array:
    """float32 [3,C,1,1]: each band's lowest value, highest value and mean, without padding."""
    count, bands, height, width = frames.shape
    shown = None
    if gaps is not None or not (spans == (0, width)).all():
        shown = np.ones((count, height, width), bool) if gaps is None else ~gaps
        shown = shown.reshape(-1, width).view(np.uint8)
        clear_mask_outside(spans.reshape(-1, 2), shown)
    planes = (frames[:, band].reshape(-1, width) for band in range(bands))
    found = [(*cv2.minMaxLoc(plane, shown)[:2], cv2.mean(plane, shown)[0]) for plane in planes]
    return np.array(found, np.float32).T.reshape(3, bands, 1, 1)


def levels(frames: Array, spans: Array) -> Array:
    """float32 [C]: what one level of 255 amounts to in each band."""
    low, high, _ = extremes_and_means(frames, spans)
    return np.ravel((high - low) / 255)


def gamma(frames: Array, spans: Array, power: float) -> None:
    """Raise each value, on a scale of 0 for its band's black to 1 for its white, to `power`."""
    low, high, _ = extremes_and_means(frames, spans)
    extent = np.where(high > low, high - low, np.float32(1))
    frames[...] = ((frames - low) / extent).clip(0, 1) ** np.float32(power) * extent + low
