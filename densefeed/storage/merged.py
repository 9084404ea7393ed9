"""Several stores, seen as the one tree that unpacking them all in one folder would give."""

import functools
import posixpath
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from densefeed.errors import DataError, warn
from densefeed.samples import Array
from densefeed.storage.archive import Archive
from densefeed.storage.store import Stamp, Store, absent_file
from densefeed.storage.urls import shared_folder
from densefeed.storage.volume import Volume, VolumeFolder


class _FolderIndex(NamedTuple):
    """Which archives have each name in one folder. The index takes 8 bytes for a name.

    Attributes:
        archives: The positions in the list of stores of the archives that have the folder.
        hashes: uint32 [N], sorted: the hashes of the names. Empty if there is just one archive.
        owners: uint32 [N]: the position of the archive that each hash is from.
    """

    archives: list[int]
    hashes: Array
    owners: Array

    def candidates(self, name: str) -> list[int]:
        """The archives that may have `name`. Hashes can collide, so the caller must check each."""
        if len(self.archives) <= 1:
            return self.archives
        wanted = np.uint32(_hash(name))
        start, end = self.hashes.searchsorted(wanted), self.hashes.searchsorted(wanted, "right")
        return sorted(set(self.owners[start:end].tolist()))


class Merged(Volume):
    """If several stores have a file, the last one wins, as it would after unpacking in order."""

    def __init__(self, stores: Sequence[Store]) -> None:
        self._stores, roots = stores, [store.root for store in stores]
        shared = f"{top}/" if (top := shared_folder(roots)) else ""
        self.root = f"{shared}{{{','.join(root.removeprefix(shared) for root in roots)}}}"
        self.remote = any(store.remote for store in stores)
        self.forkable = all(store.forkable for store in stores)
        # Only archives are indexed. The other stores may change, so they are asked every time.
        self._archives = [n for n, store in enumerate(stores) if _is_archive(store)]
        self._others = [n for n, store in enumerate(stores) if not _is_archive(store)]
        self._indexes: dict[str, _FolderIndex] = {}
        self._compared: set[str] = set()
        self._reported_pairs: set[tuple[str, str]] = set()

    def contents(self, folder: str) -> tuple[Collection[str], Collection[str]]:
        stores = self._stores_with(self._index(folder).archives)
        folders = {name for store in stores for name in store.folders(folder)}
        return {name for store in stores for name in store.names(folder)} - folders, folders

    def is_folder(self, key: str) -> bool:
        return any(store.is_folder(key) for store in self._stores_with(self._candidates(key)))

    def read(self, key: str, start: int = 0, count: int | None = None) -> bytes:
        return self._last_with(key).read(key, start, count)

    def pieces(self, key: str) -> Iterator[bytes]:
        return self._last_with(key).pieces(key)

    def is_compressed(self, key: str) -> bool:
        return any(store.is_compressed(key) for store, _ in self._holders(key)[:1])

    def stamp(self, key: str) -> Stamp | None:
        return next((stamp for _, stamp in self._holders(key)), None)

    def local_paths(self, key: str) -> list[str]:
        return [path for store in self._stores_with([]) for path in store.local_paths(key)]

    def refresh(self) -> None:
        for store in self._stores:
            store.refresh()

    def _last_with(self, key: str) -> Store:
        if not (holders := self._holders(key)):
            raise absent_file(self.name(key))
        if len(holders) > 1 and key not in self._compared:
            self._warn_of_differences(key, holders)
            self._compared.add(key)
        return holders[0][0]

    def _warn_of_differences(self, key: str, holders: list[tuple[Store, Stamp]]) -> None:
        (last, stamp), *earlier = holders
        for store, its_stamp in earlier:
            if (pair := (last.root, store.root)) in self._reported_pairs:
                continue
            if its_stamp.size != stamp.size or _crc(store, key) != _crc(last, key):
                self._reported_pairs.add(pair)
                warn(
                    f"{last.name(key)} differs from {store.name(key)}, and other files of the two"
                    " may differ too. The one that is later in the list is read. If they are"
                    " separate datasets, make each a part of a mixture."
                )

    def _holders(self, key: str) -> list[tuple[Store, Stamp]]:
        """The stores that have `key`, with its stamp in each, from the last store to the first."""
        stores = reversed(self._stores_with(self._candidates(key)))
        return [(store, stamp) for store in stores if (stamp := store.stamp(key))]

    def _stores_with(self, archives: Iterable[int]) -> list[Store]:
        """These archives and all the stores that are not archives, in the list's order."""
        return [self._stores[n] for n in sorted([*archives, *self._others])]

    def _candidates(self, key: str) -> list[int]:
        if not key:
            return self._archives
        folder, name = posixpath.split(key)
        return self._index(folder).candidates(name)

    def _index(self, folder: str) -> _FolderIndex:
        if (index := self._indexes.get(folder)) is None:
            archives = [n for n in self._candidates(folder) if self._stores[n].is_folder(folder)]
            hashes, owners = list[int](), list[int]()
            if len(archives) > 1:
                for number in archives:
                    for name in self._stores[number].names(folder):
                        hashes.append(_hash(name))
                        owners.append(number)
            order = np.argsort(hashes)
            columns = (np.array(column, np.uint32)[order] for column in (hashes, owners))
            self._indexes[folder] = index = _FolderIndex(archives, *columns)
        return index


def _is_archive(store: Store) -> bool:
    return isinstance(store, VolumeFolder) and isinstance(store.volume, Archive)


def _hash(name: str) -> int:
    return zlib.crc32(name.encode(errors="surrogateescape"))


def _crc(store: Store, path: str) -> int | None:
    """A file's CRC-32, from a zip's index or by reading the file. None if it cannot be read."""
    if isinstance(store, VolumeFolder):
        listed = store.volume.crc(posixpath.join(store.top, path))
        if listed is not None:
            return listed
    try:
        return functools.reduce(lambda crc, piece: zlib.crc32(piece, crc), store.pieces(path), 0)
    except DataError:
        return None
