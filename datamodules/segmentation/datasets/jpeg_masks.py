"""Masks that were saved as JPEG, for those who have nothing better."""

from typing import Any

import numpy as np

from densefeed.datamodules.labels.classes import Classes
from densefeed.datamodules.segmentation.labels import JPEG_SIGNATURE, decode_label, white_choices
from densefeed.errors import DataError
from densefeed.formats.decoders import decoder
from densefeed.formats.images import decode_image
from densefeed.samples import Array

_MOST_TINT = 24  # by which compression may set a grey pixel's channels apart


@decoder("datamodules.segmentation.jpeg_masks")
def decode_nearest_label(data: bytes, path: str, classes: Classes) -> Array:
    """Like `decode_label`, but a JPEG's pixel takes the class of the nearest value or colour."""
    if not data.startswith(JPEG_SIGNATURE):
        return decode_label(data, path, classes)
    pixels = decode_image(data, path).astype(np.int32)
    tinted = np.ptp(pixels, axis=2).max() > _MOST_TINT
    if tinted or classes.colors_first:
        if set(range(len(classes.names))) - set(classes.by_color.values()):
            raise DataError(f"{path} is in colour. Give each class its color in dataset.classes.")
        return _nearest(pixels, list(classes.by_color.items()), classes)
    if classes.open_binary and pixels.max() > 127:
        raise DataError(
            f"{path} is black and white, where white may be {classes.names[1]} or unlabelled."
            f" {white_choices(classes, 255)}"
        )
    values = [((value,), number) for value, number in sorted(classes.by_value.items())]
    return _nearest(np.arange(256)[:, None], values, classes)[pixels[..., 1]]


def _nearest(pixels: Array, choices: list[tuple[Any, int]], classes: Classes) -> Array:
    """[...] of classes for [...,channels]."""
    label = np.empty(pixels.shape[:-1], classes.dtype)
    least = np.full(label.shape, np.inf, np.float32)
    for stored, number in choices:
        distance = np.square(pixels - np.array(stored, np.float32), dtype=np.float32).sum(-1)
        label[distance < least] = number
        np.minimum(least, distance, out=least)
    return label
