"""Measures how well a flow warps frame 2 onto frame 1, to find flow that is read wrongly."""

import itertools
import math
from collections.abc import Iterable
from contextlib import suppress
from typing import get_args

import cv2
import numpy as np

from densefeed.datamodules.flow.reader import FlowReader, is_png
from densefeed.errors import ConfigError, DataError
from densefeed.formats.flow import PngEncoding, decode_png_flow, split_valid
from densefeed.formats.stretch import stretched
from densefeed.loading.files import Files
from densefeed.samples import Array

_POINTS = 40_000
FEWEST_POINTS = 200
_STRONGEST = 8  # Texture is clipped at this grey level, so that hard edges do not dominate.
CONVINCING = 0.45  # True flow on real frames has a warp error of up to about 0.3.
_MOST_TRIED = 12


def warp_errors(frames: tuple[Array, ...], files: Files) -> dict[str, float]:
    """The warp error of a sample's flow PNG in each encoding that its channels allow."""
    first, second = (detail(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)) for frame in stretched(frames))
    stride = stride_for(first)
    first = first[::stride, ::stride]
    errors = {}
    y, x = np.indices(first.shape, np.float32) * np.float32(stride)
    for encoding in get_args(PngEncoding):
        with suppress(DataError):  # The PNG's channels do not fit this encoding.
            stored = files.read_with("flow", decode_png_flow, encoding)
            flow, valid = split_valid(stored[::stride, ::stride])
            warped, inside = warp(second, x + flow[..., 0], y + flow[..., 1])
            errors[encoding] = mismatch(first[inside & valid], warped[inside & valid])
    return errors


def stride_for(image: Array) -> int:
    """The spacing of a grid of about `_POINTS` pixels, on which the warp error is measured."""
    return max(1, math.isqrt(image.shape[0] * image.shape[1] // _POINTS))


def beats(rival: float, error: float) -> bool:
    """Whether the warp error `rival` is clearly lower than `error`."""
    return rival < 0.7 * error - 0.03


def warp(image: Array, x: Array, y: Array) -> tuple[Array, Array]:
    """The image's values at the points, and which points lie inside it."""
    height, width = image.shape[:2]
    inside = (x >= 0) & (x <= width - 1) & (y >= 0) & (y <= height - 1)
    x, y = x.clip(0, width - 1), y.clip(0, height - 1)
    return cv2.remap(image, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE), inside


def detail(grey: Array) -> Array:
    """float32 [H,W]: the image's texture. A band-pass filter removes noise, fog and lighting."""
    values = grey.astype(np.float32)
    texture: Array = cv2.blur(values, (3, 3)) - cv2.blur(values, (15, 15))
    return texture.clip(-_STRONGEST, _STRONGEST, out=texture)


def mismatch(first: Array, second: Array) -> float:
    """The warp error: 0 where two textures are the same, and about 1 where they are unrelated."""
    if len(first) < FEWEST_POINTS:
        return 1.0
    first, second = first - first.mean(), second - second.mean()
    energy = float(np.square(first).sum() + np.square(second).sum())
    return float(np.square(first - second).sum()) / energy if energy else 1.0


def require_kitti(samples: Iterable[Files], reader: FlowReader) -> None:
    """Raise unless the frames confirm that the flow PNGs use KITTI's encoding.

    The encodings look alike, but DSEC's flow would come out twice as long if read as KITTI's.
    """
    try:
        tried = list(itertools.islice((f for f in samples if is_png(f.record)), _MOST_TRIED))
    except (ConfigError, DataError):  # These are raised again if the run uses labelled samples.
        return
    undecided = None
    for files in tried:  # A faulty sample is skipped here, and reported when it is loaded.
        try:
            frames = reader.read_frame(files, "frame1"), reader.read_frame(files, "frame2")
            flow = files.read("flow")
        except DataError:
            continue
        if not frames[0].shape[:2] == frames[1].shape[:2] == flow.shape[:2]:
            continue
        errors = warp_errors(frames, files)
        best, *others = sorted(errors, key=errors.__getitem__)
        if "kitti" not in errors:
            continue
        if best == "kitti" and all(beats(errors[best], errors[other]) for other in others):
            return
        if errors[best] <= CONVINCING and beats(errors[best], errors["kitti"]):
            raise DataError(
                f"{files.path('flow')} fits its frames in the encoding {best}, and not in KITTI's."
                f" Set dataset.png_encoding={best}."
            )
        undecided = undecided or files.path("flow")
    if undecided:
        raise DataError(
            f"{undecided} does not say how it stores flow, and its frames do not show it. Set"
            " dataset.png_encoding=kitti, which is how write_flow saves it, or else dsec or"
            " virtual_kitti."
        )
