"""Reads grids of numbers with all their bands and bits, for images and for further maps."""

import re

import cv2
import numpy as np

from densefeed.errors import DataError, damaged
from densefeed.formats import npy, png, tiff
from densefeed.formats.decoders import decoder
from densefeed.formats.images import (
    PILLOW_ERRORS,
    decode_image,
    decode_with_opencv,
    open_image,
    tiff_rgb,
)
from densefeed.formats.levels import Bands, Raster, ValueRange, to_picture, without_data
from densefeed.samples import Array
from densefeed.storage.store import PathLike

MAP_SUFFIXES = r"\.(?:png|tiff?|npy|pfm|pgm|bmp)"

_MAY_BE_DEEP = (*tiff.SUFFIXES, ".png", ".pgm", ".ppm")
_NETPBM_HEADER = re.compile(rb"P[2356](?:(?:\s|#.*\n)++(\d{1,9})){3}")  # its group is the maximum


def decode_raster(data: bytes, path: PathLike, indices: bool = False) -> Raster:
    """An image with a palette gives its colours, or its palette indices if `indices` is true."""
    if data.startswith(npy.SIGNATURE):
        values = npy.decode_grid(data, path)
        return Raster(np.atleast_3d(values), 8 * values.itemsize)
    if data.startswith(tiff.SIGNATURES):
        file = tiff.Tiff(data, path)
        if _has_values(file) or (indices and file.indexed):
            return file.raster()
        channels = 1 if file.grey and file.bands < 3 else 3
        return Raster(tiff_rgb(file)[..., :channels], 8)
    if indices and (image := open_image(data, path)).mode in ("P", "1"):
        try:
            return Raster(np.atleast_3d(np.asarray(image).astype(np.uint8)), 8)
        except PILLOW_ERRORS:
            raise damaged(path, "is a truncated or damaged image") from None
    values = np.atleast_3d(decode_with_opencv(data, path, cv2.IMREAD_UNCHANGED))
    if values.shape[2] >= 3:  # OpenCV gives BGR or BGRA
        values = values[..., [2, 1, 0, 3][: values.shape[2]]]
    return Raster(values, 8 * values.itemsize, alpha=values.shape[2] in (2, 4))


def _has_values(file: tiff.Tiff) -> bool:
    """Whether to read the stored values as they are, and not convert the file to 8-bit RGB."""
    return file.readable or (file.bands > 3 and not file.cmyk)


# This shares the cache entries of `decode_image` for the formats that only have 8 bits.
@decoder("formats.images.read_image", corrected=[tiff.SUFFIXES, _MAY_BE_DEEP])
def decode_picture(data: bytes, path: PathLike) -> Array:
    """[H,W,3] at the file's own depth, as `to_picture` gives it. Grey is repeated."""
    if data.startswith(tiff.SIGNATURES):
        file = tiff.Tiff(data, path)
        eight_bits = file.bits <= 8 and file.kind == "u"
        plain = file.bands == 1 or (file.bands == 3 and not file.alpha)
        if (eight_bits and plain) or not _has_values(file):
            return tiff_rgb(file)
        return to_picture(file.raster(), path, None, None)
    if _is_deep(data):
        return to_picture(decode_raster(data, path), path, None, None)
    return decode_image(data, path)


def _is_deep(data: bytes) -> bool:
    """Whether the file is a PNG, PGM or PPM of over 8 bits."""
    if data.startswith(png.SIGNATURE):
        return data[24:25] == b"\x10"
    header = _NETPBM_HEADER.match(data)
    return header is not None and int(header[1]) > 255


@decoder("formats.rasters.decode_picture", corrected=[_MAY_BE_DEEP])
def decode_bands(
    data: bytes, path: PathLike, bands: Bands | None, value_range: ValueRange | None
) -> Array:
    """[H,W,C] of the chosen `bands`, as `to_picture` gives it."""
    return to_picture(decode_raster(data, path), path, bands, value_range)


@decoder("formats.rasters.decode_gaps")
def decode_gaps(data: bytes, path: PathLike, bands: Bands | None, no_data: float | None) -> Array:
    """uint8 [H,W]: 1 where the chosen `bands` have no data. `no_data` is the file's tag."""
    raster = decode_raster(data, path, indices=True)._replace(no_data=no_data)
    if raster.values.shape[2] > 1:  # with one band, such as palette indices, there is no choice
        raster = raster.select(bands, path)
    return without_data(raster, raster.values).view(np.uint8)


@decoder("formats.rasters.decode_map")
def decode_map(
    data: bytes, path: PathLike, name: str, dtype: str, channels: int, fill: float
) -> Array:
    """[H,W], or [channels,H,W], of `dtype`. Non-finite and no-data values become `fill`."""
    raster, setting = decode_raster(data, path, indices=True), f"dataset.maps.{name}"
    values, known = raster.values, raster.known()
    channels_first = values.shape[2] != channels and len(values) == channels
    if channels_first and data.startswith(npy.SIGNATURE):
        values, known = np.moveaxis(values, 0, 2), np.moveaxis(known, 0, 2)
    if channels == 1 and values.shape[2] == 3 and (values == values[..., :1]).all():
        values, known = values[..., :1], known[..., :1]  # grey, saved as colour
    if values.shape[2] != channels:
        raise DataError(
            f"{path} has {values.shape[2]} channels, but {setting}.channels is {channels}. Set"
            " that to what the files have."
        )
    with np.errstate(invalid="ignore", over="ignore"):
        result = values.astype(dtype)
    both_float = values.dtype.kind == result.dtype.kind == "f"  # these may be rounded
    must_be_exact = values.dtype != result.dtype and not both_float
    if must_be_exact and (lost := known & (result != values)).any():
        fitting = "float32" if values[lost][0] % 1 else "int64"
        raise DataError(
            f"{path} holds {values[lost][0]}, which {dtype} cannot. Set {setting}.dtype={fitting}."
        )
    result[~known] = fill
    return result[..., 0] if channels == 1 else np.moveaxis(result, 2, 0)
