"""Encodes the values of a dataset's item as files, without loss, for the usual decoders."""

import io
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tifffile
import torch
from PIL import ExifTags, Image

from densefeed.errors import DataError
from densefeed.formats.images import decode_binary_mask
from densefeed.samples import Array
from densefeed.storage.folder import read_file

_PICTURES = ("image", "frame1", "frame2")
_MOST_COLOR_CHANNELS = 4
_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")


class ItemFile(NamedTuple):
    """A file's extension and bytes. `origin` is its path, if the item gave one."""

    suffix: str
    data: bytes
    origin: str = ""


def encode(role: str, value: Any, where: str, classes: Sequence[str] = ()) -> ItemFile:
    """`value` is an array, a tensor, a PIL image or a path. `where` names it in errors."""
    if isinstance(value, ItemFile):
        return value
    if role == "valid":  # the flow readers take the opposite mask
        is_path = isinstance(value, str | os.PathLike)
        valid = decode_binary_mask(read_file(value), value) if is_path else _array(value, where)
        return _npy(valid == 0)
    if isinstance(value, str | os.PathLike):
        path = os.path.abspath(os.path.expanduser(value))
        return ItemFile(os.path.splitext(path)[1].lower(), read_file(path), path)
    if role == "labels":
        return _boxes(value, where, classes)
    if isinstance(value, Image.Image) and _is_more_than_pixels(value):
        return _png(value)
    if role in _PICTURES:
        return _picture(value, where)
    return _npy(_array(value, where))


def _array(value: Any, where: str) -> Array:
    if isinstance(value, torch.Tensor):
        value = (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
    array = np.asarray(value)
    if array.dtype.kind not in "biuf" or not array.ndim:
        raise DataError(
            f"{where} is {type(value).__name__}, but must be an array, a tensor, a PIL image or a"
            " path."
        )
    if array.dtype == bool:  # Pillow stores true as 255
        return np.asarray(array.view(np.uint8) != 0)
    return array


def _npy(array: Array) -> ItemFile:
    np.save(buffer := io.BytesIO(), np.ascontiguousarray(array), allow_pickle=False)
    return ItemFile(".npy", buffer.getvalue())


def _orientation(image: Image.Image) -> int:
    image.load()  # this turns a TIFF upright
    return image.getexif().get(ExifTags.Base.Orientation, 1) if "exif" in image.info else 1


def _is_more_than_pixels(image: Image.Image) -> bool:
    """Whether an array would lose a palette, an alpha channel's meaning or an orientation tag."""
    return image.mode in ("P", "LA", "RGBA") or _orientation(image) != 1


def _png(image: Image.Image) -> ItemFile:
    exif = Image.Exif()
    if (tag := _orientation(image)) != 1:
        exif[ExifTags.Base.Orientation] = tag
    if image.mode not in _PNG_MODES:
        image = image.convert("RGB")
    image.save(buffer := io.BytesIO(), "PNG", compress_level=0, exif=exif, icc_profile=None)
    return ItemFile(".png", buffer.getvalue())


def _picture(value: Any, where: str) -> ItemFile:
    if isinstance(value, Image.Image) and value.mode[0] not in "IF":  # I and F have over 8 bits
        value = value.convert("L" if value.mode in ("1", "L") else "RGB")
    pixels = np.atleast_3d(_array(value, where))
    if pixels.ndim != 3 or not pixels.size:
        raise DataError(f"{where} has the shape {list(pixels.shape)}. Give one picture, [H,W,C].")
    first, _, last = pixels.shape
    # The channels are the last axis if it is short, or else the first axis if that is short. If
    # both are long, a tensor is taken as [C,H,W], and an array as [H,W,C].
    if last > _MOST_COLOR_CHANNELS and (first <= _MOST_COLOR_CHANNELS or torch.is_tensor(value)):
        pixels = pixels.transpose(1, 2, 0)
    # Nested lists, and Hugging Face's formats, turn 8-bit values into int64.
    if pixels.dtype == np.int64 and pixels.min() >= 0 and pixels.max() <= 255:
        pixels = pixels.astype(np.uint8)
    height, width, channels = pixels.shape
    if pixels.dtype == np.uint8 and channels == 3:
        return ItemFile(".ppm", b"P6 %d %d 255 %b" % (width, height, pixels.tobytes()))
    with tifffile.TiffWriter(buffer := io.BytesIO()) as tiff:
        if channels == 1:
            tiff.write(pixels[..., 0], photometric="minisblack")
        else:
            kind = "rgb" if channels == 3 else "minisblack"
            tiff.write(pixels, photometric=kind, planarconfig="contig")
    return ItemFile(".tif", buffer.getvalue())


def _boxes(value: Any, where: str, classes: Sequence[str]) -> ItemFile:
    """Rows of x, y, z, l, w, h, yaw and a class, which is a name or a number from 1."""
    lines = []
    for row in value.tolist() if hasattr(value, "tolist") else value:
        if isinstance(value, Mapping) or np.shape(row) != (8,):
            raise DataError(
                f"{where} must have a row for each box: x, y, z, l, w, h, yaw and the class. If it"
                " holds a class for each point, set point_labels=file."
            )
        *box, name = row
        if not isinstance(name, str):
            if name not in range(1, len(classes) + 1):
                raise DataError(
                    f"{where} has a box of the class {name:g}, but classes is {list(classes)}. Give"
                    " a name, or a number that counts those classes from 1."
                )
            name = classes[int(name) - 1]
        lines.append(" ".join([*(repr(float(number)) for number in box), name]))
    return ItemFile(".txt", "\n".join(lines).encode())
