"""Decodes the class of each point, from a cloud's field or from a separate file."""

import os
from typing import TypeAlias

import numpy as np

from densefeed.errors import DataError
from densefeed.formats.decoders import decoder
from densefeed.formats.npy import decode_npy
from densefeed.formats.points import decode_point_ids
from densefeed.samples import Array
from densefeed.storage.store import PathLike
from densefeed.storage.text import decode_lines

ClassValues: TypeAlias = tuple[tuple[int, int], ...]
"""Each stored value, with its class from 0, or `IGNORE`."""

LABEL_SUFFIXES = r"\.(?:label|labels|seg|txt|npy)"
_MOST_NAMED = 12


@decoder("formats.point_labels.decode_point_classes")
def decode_point_classes(data: bytes, path: PathLike, values: ClassValues) -> Array:
    """uint8 [N], from SemanticKITTI's `.label`, a `.npy`, or text with a line for each point."""
    suffix = os.path.splitext(path)[1].lower()
    if suffix == ".label":  # its values have 16 bits, so -1 is stored as 65535
        low = {value & 0xFFFF: number for value, number in values if value < 0} | dict(values)
        return classes_of(decode_point_ids(data, path), tuple(low.items()), path)
    stored = decode_npy(data, path) if suffix == ".npy" else _decode_column(data, path)
    if stored.shape[1:] not in ((), (1,)):
        raise DataError(
            f"{path} has the shape {stored.shape}, but must hold one number for each point."
        )
    return classes_of(stored.ravel(), values, path)


def _decode_column(data: bytes, path: PathLike) -> Array:
    lines, numbers = decode_lines(data, path), {}
    for number, line in lines:
        if line not in numbers:
            try:
                numbers[line] = float(line)
            except ValueError:
                raise DataError(
                    f"{path} has {line[:40]!r} on line {number}, but must hold one number for each"
                    " point, and nothing else. Correct the line."
                ) from None
    return np.array([numbers[line] for _, line in lines])


def classes_of(stored: Array, values: ClassValues, path: PathLike) -> Array:
    """uint8 [N]: the class of each stored value in [N], which may have any numeric type."""
    known, classes = np.array(sorted(values)).T
    positions = np.searchsorted(known, stored).clip(max=len(known) - 1)
    if (unknown := known[positions] != stored).any():
        found = np.unique(stored[unknown]).tolist()
        shown = ", ".join(f"{value:.10g}" for value in found[:_MOST_NAMED])
        if len(found) > _MOST_NAMED:
            shown += " and more"
        raise DataError(
            f"{path} gives points values that no class has: {shown}. Give each to one of"
            " dataset.classes, as in {name:ground,value:2}, or list it in dataset.ignore_values."
        )
    return np.asarray(classes.astype(np.uint8)[positions])
