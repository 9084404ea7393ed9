"""The depth and the number of channels of a run's images, which must all be alike."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from densefeed.catalog.scenes import input_paths
from densefeed.errors import DataError
from densefeed.formats.rasters import decode_bands, decode_picture, decode_raster
from densefeed.loading.cache import Cache
from densefeed.loading.files import Files
from densefeed.loading.pipeline import Source
from densefeed.samples import Array, Record, is_rgb8

_MOST_TRIED = 16


class Depth(NamedTuple):
    """What a model and its normalisation must know of the images.

    Attributes:
        white: The stored value that `normalize=unit` turns into 1. It is the highest value of a
            type of up to 16 bits, and 1 for other types.
        example: The first image, unless it is 8-bit RGB.
    """

    channels: int = 3
    white: float = 255
    example: Array | None = None


def find_depth(sources: Sequence[Source]) -> Depth:
    """The depth of the first image that can be read."""
    for source in sources:
        for record, frame in first_images(source):
            if is_rgb8(frame):
                return Depth()
            role = next(iter(source.pipeline.roles))
            return Depth(frame.shape[2], _white(frame, source.files(record, Cache()), role), frame)
    return Depth()


def first_images(source: Source) -> Iterator[tuple[Record, Array]]:
    """The first few records that can be read, each with its image [H,W,C]."""
    count, errors = min(len(source.index), _MOST_TRIED), []
    for row in range(count):
        record = _without_missing_labels(source, source.index[row])
        try:
            with source.naming(record.id):
                frame = source.read(record, Cache()).frames[0]
        except DataError as error:  # a damaged file is reported with its own sample
            errors.append(error)
        else:
            yield record, frame
    if errors and len(errors) == count:
        raise errors[0]


def _without_missing_labels(source: Source, record: Record) -> Record:
    """The record without its absent label files, which `unlabelled_dataloader` does not need."""
    inputs, store = input_paths(record), source.index.store
    files = {role: p for role, p in record.files.items() if p in inputs or store.stamp(p)}
    return record._replace(files=files)


def _white(frame: Array, files: Files, name: str) -> float:
    """`Depth.white` for a `frame` that was decoded from the role `name`."""
    role, dtype = files.roles[name], frame.dtype
    if role.decode is decode_bands and role.arguments[1]:  # `value_range` has set the scale
        return 255
    if role.decode in (decode_bands, decode_picture):  # integers become floats to hold NaN
        dtype = decode_raster(files.data(name), files.path(name)).values.dtype
    return np.iinfo(dtype).max if dtype.kind in "iu" and dtype.itemsize <= 2 else 1


class SameDepth:
    """Refuses an image that could not share a batch and a model with those before it."""

    def __init__(self) -> None:
        self._seen: dict[tuple[np.dtype, int], str] = {}

    def __call__(self, frame: Array, files: Files, role: str) -> None:
        kind = (frame.dtype, frame.shape[2])
        if kind in self._seen:
            return
        for (dtype, channels), path in list(self._seen.items()):
            # Floats may stand beside other types, since an image with no-data pixels becomes float.
            floats = "f" in (dtype.kind, frame.dtype.kind)
            rgb8 = channels == 3 and np.uint8 in (dtype, frame.dtype)
            if channels != frame.shape[2]:
                fix = "Choose bands that all of them have, with dataset.bands"
            elif rgb8 or not floats:
                fix = "Put them on one scale with dataset.value_range, such as full"
            else:
                continue
            raise DataError(
                f"{files.path(role)} gives a {frame.shape[2]}-channel {frame.dtype} image, but"
                f" {path} gives a {channels}-channel {dtype} one. {fix}, or leave a sample out with"
                " dataset.exclude."
            )
        self._seen[kind] = files.path(role)
