"""Lets a worker process use files of raw pixels where they lie in the page cache."""

import mmap
import os
import stat
from collections.abc import Callable
from typing import Any

import numpy as np

from densefeed.loading.cache import Cache
from densefeed.samples import Array, read_only
from densefeed.storage.folder import Folder
from densefeed.storage.store import Store

_RAW_SUFFIXES = (".ppm", ".flo")


class MappedFiles(Cache):
    """Keeps nothing, but maps a raw file where `Cache` would copy it, which is a fifth of the work.

    Reading from a mapped file that has been truncated kills the process. So only worker processes
    map files, since their death is a clear error, and only on a local disk.
    """

    def fetch(
        self, store: Store, path: str, decode: Callable[..., Array], *arguments: Any
    ) -> Array:
        if path.endswith(_RAW_SUFFIXES) and type(store) is Folder and hasattr(decode, "key"):
            try:
                if (data := _mapping(name := store.name(path))) is not None:
                    return read_only(np.require(decode(data, name, *arguments), None, "A"))
            except Exception:
                pass  # the file is damaged or is not raw after all, and reading it will tell which
        return super().fetch(store, path, decode, *arguments)


def _mapping(name: str) -> mmap.mmap | None:
    descriptor = os.open(name, os.O_RDONLY | os.O_NONBLOCK)
    try:
        status = os.fstat(descriptor)
        # Network file systems have the major device number 0.
        if not stat.S_ISREG(status.st_mode) or os.major(status.st_dev) == 0:
            return None
        return mmap.mmap(descriptor, 0, mmap.MAP_SHARED | mmap.MAP_POPULATE, mmap.PROT_READ)
    finally:
        os.close(descriptor)
