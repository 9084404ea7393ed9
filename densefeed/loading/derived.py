"""What is built from a dataset's records on first use, and when that is out of date."""

import hashlib
import os

from densefeed.loading.index import Index
from densefeed.storage.derived import built_folders, cache_folder, derive, derived_folder

__all__ = ["built_folders", "cache_folder", "derive", "derived_folder", "file_stamps"]


def file_stamps(index: Index) -> str:
    """A digest that changes with any file of `index`: an input for what is derived from them."""
    digest = hashlib.blake2b(digest_size=16)
    for record in index:
        for path in record.files.values():
            size, modified, changed = index.store.stamp(path) or (0, 0, 0)
            name = index.store.name(path)
            digest.update(os.fsencode(f"{name}\0{size}\0{modified}\0{changed}\0"))
    return digest.hexdigest()
