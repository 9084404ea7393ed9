"""Depth images."""

import cv2
import numpy as np

from densefeed.errors import DataError
from densefeed.formats import tiff
from densefeed.formats.decoders import decoder
from densefeed.formats.images import decode_with_opencv
from densefeed.samples import Array
from densefeed.storage.store import PathLike


@decoder("formats.depth.read_depth", corrected=[tiff.SUFFIXES])
def decode_depth(data: bytes, path: PathLike) -> Array:
    """uint16 [H,W], as stored."""
    file = tiff.Tiff(data, path) if data.startswith(tiff.SIGNATURES) else None
    if file:
        file.require_one_page("depth image")
    if file and file.readable:
        values = file.values()[..., 0] if file.bands == 1 else file.values()
    else:
        values = decode_with_opencv(data, path, cv2.IMREAD_UNCHANGED)
    if values.dtype == np.int16:
        raise DataError(f"{path} holds signed values. Save the depths as a 16-bit grey PNG.")
    if values.dtype != np.uint16 or values.ndim != 2:
        channels = values.shape[2] if values.ndim == 3 else 1
        raise DataError(
            f"{path} has {channels} x {8 * values.itemsize} bits a pixel, and a depth image has"
            " 1 x 16. Save the depths as a 16-bit grey PNG."
        )
    return values
