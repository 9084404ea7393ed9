"""Which unlabelled photos are validation photos, as the same file or as a copy of it."""

import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from densefeed.errors import DataError
from densefeed.formats.files import read_bytes, read_part
from densefeed.loading.index import Index
from densefeed.loading.pipeline import Source
from densefeed.samples import Array

_GLIMPSE_BYTES = 4096


def held_out(photos: Index, validation: Sequence[Source]) -> Array:
    """bool [N]: the records whose image has the bytes of a validation image."""
    by_size: dict[int, list[str]] = defaultdict(list)
    real_paths = set()
    for path in (record.path("image") for source in validation for record in source.index):
        with suppress(OSError):  # a missing file is reported with its sample
            by_size[os.path.getsize(path)].append(path)
            real_paths.add(os.path.realpath(path))
    # Uncompressed photos all have one size, so a glimpse saves reading each of them whole.
    by_glimpse: dict[bytes, list[str]] = defaultdict(list)

    def is_held_out(path: str) -> bool:
        if (size := os.path.getsize(path)) not in by_size:
            return False
        if os.path.realpath(path) in real_paths:
            return True
        while by_size[size]:
            with suppress(DataError):
                other = by_size[size].pop()
                by_glimpse[read_part(other, size // 2, _GLIMPSE_BYTES)].append(other)
        alike = by_glimpse.get(read_part(path, size // 2, _GLIMPSE_BYTES), [])
        return bool(alike) and read_bytes(path) in map(read_bytes, alike)

    found = np.zeros(len(photos), bool)
    for place, record in enumerate(photos):
        with suppress(OSError, DataError):
            found[place] = is_held_out(record.path("image"))
    return found
