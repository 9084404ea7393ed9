"""Decodes the values that label masks store. The dataset decides which classes they mean."""

import io
import math
import os
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from densefeed.errors import DataError, damaged
from densefeed.formats import mat, npy, png, tiff
from densefeed.formats.images import PILLOW_ERRORS, decode_with_opencv, open_image
from densefeed.samples import Array
from densefeed.storage.store import PathLike
from densefeed.storage.writing import write_bytes

MASK_SUFFIXES = r"\.(?:png|mat|bmp|gif|tiff?|pgm|jpe?g)"

_NO_DATA = -(2**31)  # replaces a float no-data value; no real label is read as this number


class StoredMask(NamedTuple):
    """A mask's pixels: whole numbers [H,W], or colours as uint8 [H,W,3].

    Attributes:
        palette: uint8 [n,3], if the numbers are indices into one.
        white: The stored number for white, if the mask is a grey image.
        transparent: bool [H,W], if some pixels are transparent.
        keyed: Whether transparency is given by certain values, and not by an alpha channel.
        no_data: The value that the file declares as "no data".
    """

    pixels: Array
    palette: Array | None = None
    white: int | None = None
    transparent: Array | None = None
    keyed: bool = False
    no_data: int | None = None


def decode_mask(data: bytes, path: PathLike) -> StoredMask:
    """An image, a .npy file, or a .mat with SBD's `GTcls`, Context's `LabelMap` or SIFT's `S`."""
    if os.fspath(path).lower().endswith(".mat"):
        return StoredMask(_as_integers(mat.decode_label_map(data, path), path))
    if os.fspath(path).lower().endswith(".npy"):
        return _from_npy(npy.decode_grid(data, path), path)
    if b"tRNS" not in data:
        if png.is_plain(data, png.GREY):
            return StoredMask(png.decode_plain(data, path), white=255)
        if png.is_plain(data, png.PALETTE):
            return StoredMask(png.decode_plain(data, path), png.palette(data, path))
        if png.is_plain(data, png.RGB):
            return StoredMask(png.decode_plain(data, path), white=255)
    file = tiff.Tiff(data, path) if data.startswith(tiff.SIGNATURES) else None
    if file:
        if (pages := len(file.pages)) > 1:
            raise _layered(path, f"{pages} pages")
        # 8-bit RGB is left to Pillow, which undoes premultiplied alpha.
        eight_bits = file.kind == "u" and file.bits == 8
        if file.readable and (file.grey or not eight_bits or not file.opencv_reads):
            return _from_tiff(file)
        if file.indexed and (file.bits > 8 or not file.opencv_reads):
            mask = _from_tiff(file)._replace(white=None)
            return mask._replace(palette=file.palette()) if file.bits <= 8 else mask
    image = open_image(data, path)
    if image.format in ("JPEG", "MPO"):
        raise DataError(
            f"{path} is a JPEG, whose compression changes labels. Export the labels again as a PNG:"
            " converting this file would keep the damage."
        )
    try:
        if not file and (frames := getattr(image, "n_frames", 1)) > 1:
            raise _layered(path, f"{frames} frames")
        # Pillow would keep only the top 8 of 16 bits, and so turn small labels into 0.
        if image.format == "PNG" and data[24] == 16 and data[25] != png.GREY:  # depth, colour type
            pixels = decode_with_opencv(data, path, cv2.IMREAD_UNCHANGED)
            transparent = _transparent(pixels[..., 3] >> 8) if pixels.shape[2] == 4 else None
            return _from_16_bit_rgb(pixels[..., 2::-1], transparent)
        mask = _from_pillow(image, path)
        if file and file.indexed and file.no_data is not None:
            mask = mask._replace(no_data=int(file.no_data))
        if "transparency" in image.info and image.mode in ("P", "L", "RGB"):
            alpha = np.asarray(image.convert("RGBA"))[..., 3]
            return mask._replace(transparent=_transparent(alpha), keyed=True)
    except PILLOW_ERRORS:
        raise damaged(path, "is a truncated or damaged image") from None
    return mask


def write_mask(path: PathLike, values: Array, palette: Array | None = None) -> None:
    """Write uint8 or uint16 [H,W] as a grey PNG, or uint8 with a `palette` of uint8 [n,3]."""
    image, buffer = Image.fromarray(values), io.BytesIO()
    if palette is not None:  # all 256 entries, or Pillow would cut the bit depth and lose 255
        image.putpalette(palette.astype(np.uint8).tobytes().ljust(768, b"\0"))
    image.save(buffer, "PNG")
    write_bytes(path, buffer.getvalue())


def _from_pillow(image: Image.Image, path: PathLike) -> StoredMask:
    pixels = np.asarray(image)
    if image.mode == "P":
        return StoredMask(pixels, np.array(image.getpalette(), np.uint8).reshape(-1, 3))
    if image.mode == "1":
        return StoredMask((pixels != 0).view(np.uint8), white=1)
    if image.mode in ("LA", "RGBA"):
        color = pixels[..., 0] if image.mode == "LA" else pixels[..., :3]
        return StoredMask(color, white=255, transparent=_transparent(pixels[..., -1]))
    if image.mode in ("L", "RGB"):
        return StoredMask(pixels, white=255)
    if pixels.ndim != 2:
        raise DataError(f"{path} is a {image.mode} image. Save it as RGB.")
    return StoredMask(_as_integers(pixels, path), white=65535)


def _transparent(alpha: Array) -> Array | None:
    transparent = alpha < 128
    return transparent if transparent.any() else None


def _from_npy(values: Array, path: PathLike) -> StoredMask:
    if values.ndim == 2 or values.shape[2] == 1:
        return StoredMask(_as_integers(values.reshape(values.shape[:2]), path))
    if values.shape[2] == 3 and values.dtype == np.uint8 and (values.sum(2) != 1).any():
        # These are colours, since a one-hot mask would sum to 1 at every pixel.
        return StoredMask(values, white=255)
    raise _layered(path, f"layers, in the shape {values.shape}")


def _from_tiff(file: tiff.Tiff) -> StoredMask:
    values, no_data = file.values(), file.no_data
    if no_data is None or file.kind != "f":
        mask = _from_bands(_as_integers(values, file.path), file)
        return mask if no_data is None else mask._replace(no_data=int(no_data))
    gaps = np.isnan(values) if math.isnan(no_data) else values == no_data
    number = int(no_data) if abs(no_data) < 2**31 and not no_data % 1 else _NO_DATA
    whole = _as_integers(np.where(gaps, 0, values), file.path)
    whole[gaps] = number
    return _from_bands(whole, file)._replace(no_data=number)


def _from_bands(values: Array, file: tiff.Tiff) -> StoredMask:
    white = 2 ** min(file.bits, 16) - 1
    transparent = _transparent(values[..., -1] * (255 / white)) if file.alpha else None
    color_bands = file.bands - file.alpha if file.grey else 3
    colors = values[..., :color_bands]
    if not file.grey and colors.dtype == np.uint16 and file.bits == 16:
        return _from_16_bit_rgb(colors, transparent)
    if not file.grey and file.readable and colors.dtype == np.uint8 and file.bits == 8:
        return StoredMask(colors, white=255, transparent=transparent)
    if (colors != colors[..., :1]).any():
        raise _layered(file.path, f"{colors.shape[2]} bands that differ")
    if file.inverted and colors.dtype == np.uint8:
        # The file shows 0 as white. A palette keeps both the stored numbers and the shown greys,
        # since either may be the labels.
        greys = np.linspace(255, 0, white + 1).round().astype(np.uint8)
        return StoredMask(colors[..., 0], greys[:, None].repeat(3, 1), transparent=transparent)
    return StoredMask(colors[..., 0], white=white, transparent=transparent)


def _layered(path: PathLike, layers: str) -> DataError:
    return DataError(
        f"{path} has {layers}, but a mask has one. If each marks a class, save one image that"
        " gives every class a number of its own."
    )


def _from_16_bit_rgb(rgb: Array, transparent: Array | None) -> StoredMask:
    if (rgb == rgb[..., :1]).all():
        return StoredMask(rgb[..., 0], white=65535, transparent=transparent)
    return StoredMask((rgb >> 8).astype(np.uint8), white=255, transparent=transparent)


def _as_integers(pixels: Array, path: PathLike) -> Array:
    """The pixels as integers. Floats are accepted only if they are all whole numbers."""
    if pixels.dtype.kind in "iu":
        return pixels
    if pixels.dtype.kind not in "fb" or not (np.abs(pixels) < 2**31).all() or (pixels % 1).any():
        raise DataError(
            f"{path} holds values that are not whole numbers. Export each class as a whole"
            " number of its own, and resize masks only by the nearest pixel."
        )
    return pixels.astype(np.int32)
