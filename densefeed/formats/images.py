"""Decodes and writes images, binary masks and depth images."""

import io
import math
import re
import struct
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image

from densefeed.errors import DataError, damaged
from densefeed.formats import npy, png, tiff
from densefeed.formats.decoders import decoder
from densefeed.formats.levels import to_image
from densefeed.formats.limits import check_size, overclaimed, oversized
from densefeed.samples import Array
from densefeed.storage.store import PathLike
from densefeed.storage.writing import write_bytes

IMAGE_SUFFIXES = r"\.(?:png|jpe?g|jfif|ppm|pgm|bmp|tiff?|webp)"
"""A regular expression for the extensions that `decode_image` reads."""

PILLOW_ERRORS = (
    *(OSError, ValueError, SyntaxError, EOFError, TypeError, LookupError, OverflowError),
    *(struct.error, Image.DecompressionBombError),
)
"""What Pillow's readers raise on damaged bytes."""

_FORMATS = ("PNG", "JPEG", "PPM", "BMP", "GIF", "TIFF", "WEBP")
_SIGNATURES = (b"\x89PNG", b"\xff\xd8", b"P", b"BM", b"GIF8", b"RIFF")
_AS_RGB = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION
_PPM_HEADER = re.compile(rb"P6\s+(\d{1,9})\s+(\d{1,9})\s+255(?:\r\n|\s)")


@decoder("formats.images.read_image", corrected=[tiff.SUFFIXES])
def decode_image(data: bytes, path: PathLike) -> Array:
    """uint8 RGB [H,W,3], as stored: grey is repeated, alpha dropped, 16 bits cut to the top 8."""
    if header := _PPM_HEADER.match(data):
        height, width = int(header[2]), int(header[1])
        check_size(path, height, width)
        if len(data) < (end := header.end() + height * width * 3):
            raise overclaimed(path, height, width)
        if data[end:].strip():
            raise damaged(path, f"is too long for the {height}x{width} pixels that it claims")
        pixels = np.frombuffer(data, np.uint8, height * width * 3, header.end())
        return pixels.reshape(height, width, 3)
    if png.is_plain(data, png.RGB):
        return png.decode_plain(data, path)
    if data.startswith(tiff.SIGNATURES):
        return tiff_rgb(tiff.Tiff(data, path))
    return decode_with_opencv(data, path, _AS_RGB)


def tiff_rgb(file: tiff.Tiff) -> Array:
    """uint8 RGB [H,W,3]: the result of `decode_image` for a TIFF."""
    stacked = file.grey and (len(file.pages) > 1 or file.bands - file.alpha > 2)
    boolean = file.bits == 1 and not file.inverted
    unusual = stacked or boolean or file.kind != "u" or file.bands > 4 or file.bits > 16
    if stacked or (file.readable and (unusual or not file.opencv_reads)):
        return to_image(file.raster(), file.path)
    if file.indexed and (file.bits > 8 or not file.opencv_reads):
        return file.palette().take(file.values()[..., 0], axis=0, mode="clip")
    # OpenCV gives the same values for the other kinds, and also reads JPEG, CMYK and palettes.
    try:
        pixels = decode_with_opencv(file.for_display(), file.path, _AS_RGB)
    except DataError:
        if not file.readable:
            raise
        return to_image(file.raster(), file.path)
    return tiff.turned(pixels, file.orientation)


@decoder("formats.images.read_binary_mask", corrected=[tiff.SUFFIXES])
def decode_binary_mask(data: bytes, path: PathLike) -> Array:
    """uint8 [H,W]: 1 where the image is not black."""
    if png.is_plain(data, png.GREY):
        return (png.decode_plain(data, path) > 0).view(np.uint8)
    if data.startswith(npy.SIGNATURE):
        return np.asarray(np.atleast_3d(npy.decode_grid(data, path)).any(2)).view(np.uint8)
    if data.startswith(tiff.SIGNATURES):
        file = tiff.Tiff(data, path)
        file.require_one_page("mask")
        if not file.readable:
            return np.asarray(tiff_rgb(file).any(2)).view(np.uint8)
        values = file.values()[..., : file.bands - file.alpha]
        black = 2**file.bits - 1 if file.inverted else 0
        return np.asarray((values != black).any(2)).view(np.uint8)
    # As 8-bit grey, a faint colour or a small 16-bit value would round to black.
    flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR | cv2.IMREAD_IGNORE_ORIENTATION
    return np.asarray(np.atleast_3d(decode_with_opencv(data, path, flags)).any(2)).view(np.uint8)


@decoder("formats.depth.read_depth", corrected=[tiff.SUFFIXES])
def decode_depth(data: bytes, path: PathLike) -> Array:
    """A depth image as uint16 [H,W], as stored."""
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


def open_image(data: bytes, path: PathLike) -> Image.Image:
    """Parse only the header, and check the image's size against the limits and the file's size."""
    if data.startswith(png.SIGNATURE):
        data = png.verified(data, path)
    return _open_verified(data, path)


def _open_verified(data: bytes, path: PathLike) -> Image.Image:
    try:
        image = Image.open(io.BytesIO(data), formats=_FORMATS)
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise oversized(path, "claims more pixels than the limit allows") from None
    except PILLOW_ERRORS:
        if data.startswith(tiff.SIGNATURES):
            raise DataError(
                f"{path} is damaged, or is a kind of TIFF that is not read. Save it as grey or RGB"
                " of 8 or 16 bits, compressed by deflate or LZW."
            ) from None
        if data and not data.startswith(_SIGNATURES):
            raise DataError(
                f"{path} is not an image of a kind that is read: it starts with {data[:12]!r}. Save"
                " it as PNG or JPEG, or leave the sample out with dataset.exclude."
            ) from None
        raise damaged(path, "is not an image, or its header is damaged") from None
    check_size(path, image.height, image.width)
    if image.height * image.width > _most_pixels_per_byte(image) * len(data):
        raise overclaimed(path, image.height, image.width)
    return image


def _most_pixels_per_byte(image: Image.Image) -> float:
    if image.format in ("JPEG", "MPO"):
        return 512  # an 8x8 block takes at least one bit
    # Uncompressed files have the compression 0 or 3 in BMP, and "raw" in TIFF.
    stored_plainly = image.format == "PPM" or image.info.get("compression") in (0, 3, "raw")
    return 8 if stored_plainly else math.inf


def decode_with_opencv(data: bytes, path: PathLike, flags: int) -> Array:
    """Decode with OpenCV's `flags`."""
    if data.startswith(png.SIGNATURE):
        data = png.verified(data, path)
    _open_verified(data, path)
    try:
        pixels = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    except cv2.error:  # OpenCV may read another size from a damaged header, and refuse it
        pixels = None
    if pixels is None:
        raise damaged(path, "is a truncated or damaged image")
    return pixels


def write_image(path: PathLike, pixels: Array) -> None:
    """Write grey [H,W] or RGB [H,W,3], uint8 or uint16, in the format of the path's extension."""
    _, data = cv2.imencode(Path(path).suffix, pixels[..., ::-1] if pixels.ndim == 3 else pixels)
    write_bytes(path, data.tobytes())


@decoder("formats.images.read_orientation")
def decode_orientation(data: bytes, path: PathLike) -> Array:
    """int64 [1]: the image's EXIF orientation from 1 to 8. The value 1 means no rotation."""
    return np.array([_orientation(data, path)], np.int64)


@decoder("formats.images.read_upright", corrected=[tiff.SUFFIXES])
def decode_upright(data: bytes, path: PathLike) -> Array:
    """Like `decode_image`, but rotated by the EXIF orientation, as a viewer shows it."""
    # OpenCV could do this, but the formats whose tags it reads depend on its version.
    return tiff.turned(decode_image(data, path), _orientation(data, path))


def _orientation(data: bytes, path: PathLike) -> int:
    if data.startswith(tiff.SIGNATURES):  # `decode_image` has already rotated a TIFF
        return 1
    image, exif = open_image(data, path), Image.Exif()
    try:
        exif.load(image.info.get("exif", b""))  # `getexif` would decode a whole PNG
        tag = exif.get(ExifTags.Base.Orientation, 1)
    except PILLOW_ERRORS:
        raise damaged(path, "has damaged EXIF data") from None
    return int(tag) if tag in range(1, 9) else 1
