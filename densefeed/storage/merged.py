"""Several stores, seen as the one tree that they would unpack into."""

from collections.abc import Collection, Iterator, Sequence

from densefeed.errors import warn
from densefeed.storage.store import Stamp, Store
from densefeed.storage.urls import shared_folder
from densefeed.storage.volume import Volume


class Merged(Volume):
    """Where several have a file, the last one's counts, as it would after unpacking in turn."""

    def __init__(self, stores: Sequence[Store]) -> None:
        self._stores, roots = stores, [store.root for store in stores]
        shared = f"{top}/" if (top := shared_folder(roots)) else ""
        self.name = f"{shared}{{{','.join(root.removeprefix(shared) for root in roots)}}}"
        self.remote = any(store.remote for store in stores)
        self._overlap_told = False

    def listing(self, folder: str) -> tuple[Collection[str], Collection[str]]:
        folders = {name for store in self._stores for name in store.folders(folder)}
        return {name for store in self._stores for name in store.names(folder)} - folders, folders

    def is_folder(self, key: str) -> bool:
        return any(store.is_folder(key) for store in self._stores)

    def read(self, key: str, start: int, count: int | None) -> bytes:
        return self._last_with(key).read(key, start, count)

    def pieces(self, key: str) -> Iterator[bytes]:
        return self._last_with(key).pieces(key)

    def _last_with(self, key: str) -> Store:
        if not (holders := self._holders(key)):
            raise self.absent(key)
        (store, stamp), *others = holders
        if not self._overlap_told and (other := [s for s, its in others if its.size != stamp.size]):
            self._overlap_told = True
            warn(f"{store.name(key)} differs from {other[0].name(key)}. The later one counts.")
        return store

    def stamp(self, key: str) -> Stamp | None:
        return next((stamp for _, stamp in self._holders(key)), None)

    def local_paths(self, key: str) -> list[str]:
        return [path for store in self._stores for path in store.local_paths(key)]

    def refresh(self) -> None:
        for store in self._stores:
            store.refresh()

    def _holders(self, key: str) -> list[tuple[Store, Stamp]]:
        return [(store, stamp) for store in self._stores[::-1] if (stamp := store.stamp(key))]
