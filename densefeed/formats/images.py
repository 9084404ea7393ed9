"""Photos and frames."""

import io
import re
import struct
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image

from densefeed.formats import png
from densefeed.formats.files import PathLike, check_size, damaged, read_bytes, write_bytes
from densefeed.samples import Array

IMAGE_SUFFIXES = r"\.(?:png|jpe?g|ppm|pgm|bmp|tiff?|webp)"
"""A regular expression for the extensions that `read_image` reads."""

PILLOW_ERRORS = (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError)

_PPM_HEADER = re.compile(rb"P6\s+(\d{1,9})\s+(\d{1,9})\s+255\s")


def read_image(path: PathLike) -> Array:
    """uint8 RGB [H,W,3], as stored: grey is repeated, alpha dropped, 16 bits cut to the top 8."""
    data = read_bytes(path)
    if header := _PPM_HEADER.match(data):
        height, width = int(header[2]), int(header[1])
        check_size(path, height, width)
        if len(data) - header.end() < height * width * 3:
            raise damaged(path, f"is too short for the {height}x{width} pixels that it claims")
        pixels = np.frombuffer(data, np.uint8, height * width * 3, header.end())
        return pixels.reshape(height, width, 3)
    if png.is_plain(data, png.RGB):
        return png.decode_plain(data, path)
    return decode(data, path, cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION)


def read_binary_mask(path: PathLike) -> Array:
    """uint8 [H,W]: 1 where the picture is not black."""
    data = read_bytes(path)
    plain = png.is_plain(data, png.GREY)
    grey = png.decode_plain(data, path) if plain else decode(data, path, cv2.IMREAD_GRAYSCALE)
    return (grey > 0).view(np.uint8)


def open_image(data: bytes, path: PathLike) -> Image.Image:
    """Parse the header alone, and hold it to the limits."""
    try:
        image = Image.open(io.BytesIO(data))
    except Image.DecompressionBombError:
        raise damaged(path, "claims more pixels than the limit allows") from None
    except PILLOW_ERRORS:
        raise damaged(path, "is not an image, or its header is damaged") from None
    check_size(path, image.height, image.width)
    return image


def decode(data: bytes, path: PathLike, flags: int) -> Array:
    """Decode with OpenCV's `flags`."""
    open_image(data, path)
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    if pixels is None:
        raise damaged(path, "is a truncated or damaged image")
    return pixels


def write_image(path: PathLike, pixels: Array) -> None:
    """Write grey [H,W] or RGB [H,W,3], uint8 or uint16, in the format of the path's extension."""
    _, data = cv2.imencode(Path(path).suffix, pixels[..., ::-1] if pixels.ndim == 3 else pixels)
    write_bytes(path, data.tobytes())


def read_orientation(path: PathLike) -> Array:
    """int64 [1]: the photo's EXIF orientation from 1 to 8, where 1 is as stored."""
    image, exif = open_image(read_bytes(path), path), Image.Exif()
    try:
        exif.load(image.info.get("exif", b""))  # `getexif` would decode a whole PNG
        tag = exif.get(ExifTags.Base.Orientation)
    except (*PILLOW_ERRORS, struct.error):
        raise damaged(path, "has damaged EXIF data") from None
    return np.array([tag if tag in range(1, 9) else 1], np.int64)


def read_upright(path: PathLike) -> Array:
    """Like `read_image`, but turned as a viewer shows it."""
    return decode(read_bytes(path), path, cv2.IMREAD_COLOR_RGB)
