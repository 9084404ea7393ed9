"""Finds the pixels of a TIFF image that have no data, even if it loads as uint8 RGB."""

from typing import NamedTuple

import cv2
import numpy as np

from densefeed.catalog.tiles import TileStore
from densefeed.errors import DataError
from densefeed.formats import tiff
from densefeed.formats.rasters import decode_bands, decode_gaps, decode_picture
from densefeed.formats.tiff_windows import TiffWindows
from densefeed.loading.files import Files
from densefeed.samples import Array, is_rgb8
from densefeed.storage.store import Stamp


class _Tags(NamedTuple):
    """The attributes of a file's `TiffWindows` that say how it marks missing data."""

    no_data: float | None
    shows_as_stored: bool


_known_tags: dict[tuple[str, Stamp], _Tags | None] = {}


def pixels_without_data(files: Files, role: str, frame: Array | None = None) -> Array | None:
    """bool [H,W]: true where the image of `role` has no data.

    The result is None if the image is absent, or if its tags show that every pixel has data.
    `frame` is the decoded image, if the caller has it already.
    """
    if (tags := _tags(files, role)) is None:
        return None
    frame = files.read(role) if frame is None else frame
    if not is_rgb8(frame):
        return np.asarray(np.isnan(frame[..., 0]))
    if files.roles[role].decode not in (decode_bands, decode_picture):
        return None
    bands, value_range = files.roles[role].arguments or (None, None)
    if tags.shows_as_stored and not value_range:  # the file need not be decoded a second time
        color = np.full(3, tags.no_data, float)
        return np.asarray(cv2.inRange(frame, color, color) != 0)
    return files.read_with(role, decode_gaps, bands, tags.no_data).view(bool)


def _tags(files: Files, role: str) -> _Tags | None:
    """None unless the file is a TIFF that may lack data. Each file's tags are read once."""
    store, path = files.store, files.record.files.get(role, "")
    if not path.lower().endswith(tiff.SUFFIXES):
        return None
    if isinstance(store, TileStore):
        path = store.raster_path(path)
    if not (stamp := store.stamp(path)):
        return None
    if (key := (store.name(path), stamp)) not in _known_tags:
        try:
            file = TiffWindows(store, path)
        except DataError:  # the decoder, which may be the user's own, decides whether it is damaged
            return None
        tags = _Tags(file.no_data, file.shows_as_stored)
        _known_tags[key] = tags if file.may_lack_data else None
    return _known_tags[key]
