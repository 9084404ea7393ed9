"""How well a flow carries frame 1 onto frame 2."""

import math
from contextlib import suppress
from typing import get_args

import cv2
import numpy as np

from densefeed.errors import DataError
from densefeed.formats.flow import PngEncoding, decode_png_flow, split_valid
from densefeed.loading.files import Files
from densefeed.samples import Array

_POINTS = 40_000
FEWEST_POINTS = 200
_STRONGEST = 8  # grey levels of texture, so that a few hard edges don't outweigh the rest
CONVINCING = 0.45  # true flow on real frames scores up to about 0.3


def warp_errors(frames: tuple[Array, ...], files: Files) -> dict[str, float]:
    """The warp error of a sample's flow PNG in each encoding that its channels allow."""
    first, second = (detail(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)) for frame in frames)
    stride = stride_for(first)
    first, errors = first[::stride, ::stride], {}
    y, x = np.indices(first.shape, np.float32) * np.float32(stride)
    for encoding in get_args(PngEncoding):
        with suppress(DataError):  # its channels rule this one out
            flow, valid = split_valid(
                files.read_with("flow", decode_png_flow, encoding)[::stride, ::stride]
            )
            warped, inside = warp(second, x + flow[..., 0], y + flow[..., 1])
            errors[encoding] = mismatch(first[inside & valid], warped[inside & valid])
    return errors


def stride_for(picture: Array) -> int:
    return max(1, math.isqrt(picture.shape[0] * picture.shape[1] // _POINTS))


def beats(rival: float, error: float) -> bool:
    return rival < 0.7 * error - 0.03


def warp(picture: Array, x: Array, y: Array) -> tuple[Array, Array]:
    """The picture's values at the points, and which points lie inside it."""
    height, width = picture.shape[:2]
    inside = (x >= 0) & (x <= width - 1) & (y >= 0) & (y <= height - 1)
    x, y = x.clip(0, width - 1), y.clip(0, height - 1)
    return cv2.remap(picture, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE), inside


def detail(grey: Array) -> Array:
    """float32 [H,W]: the texture alone, without noise, and without fog and changes of light."""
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
