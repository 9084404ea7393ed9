"""Depth images."""

import cv2
import numpy as np

from densefeed.errors import DataError
from densefeed.formats.files import PathLike, read_bytes
from densefeed.formats.images import decode
from densefeed.samples import Array


def read_depth(path: PathLike) -> Array:
    """uint16 [H,W], as stored."""
    values = decode(read_bytes(path), path, cv2.IMREAD_UNCHANGED)
    if values.dtype != np.uint16 or values.ndim != 2:
        channels = values.shape[2] if values.ndim == 3 else 1
        raise DataError(
            f"{path} has {channels} x {8 * values.itemsize} bits a pixel, and a depth image has"
            " 1 x 16. Save the depths as a 16-bit grey PNG."
        )
    return values
