"""A store over something that has only paths and no folders of its own to walk through."""

import functools
import posixpath
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field

from densefeed.errors import DataError
from densefeed.storage.store import Stamp, Store, absent_file, in_pieces


class Volume(ABC):
    """An archive, a bucket or a list of stores. A key is a plain path from its top, which is ""."""

    name: str
    remote: bool
    forkable: bool

    @abstractmethod
    def listing(self, folder: str) -> tuple[Collection[str], Collection[str]]:
        """The names of its files and of its folders."""

    @abstractmethod
    def is_folder(self, key: str) -> bool: ...

    @abstractmethod
    def read(self, key: str, start: int, count: int | None) -> bytes: ...

    @abstractmethod
    def stamp(self, key: str) -> Stamp | None: ...

    @abstractmethod
    def refresh(self) -> None: ...

    def pieces(self, key: str) -> Iterator[bytes]:
        return in_pieces(functools.partial(self.read, key))

    def local_paths(self, key: str) -> list[str]:
        return []

    def crc(self, key: str) -> int | None:
        """A file's CRC-32, if that is known without reading the file."""
        return None

    def absent(self, key: str) -> DataError:
        return absent_file(f"{self.name}/{key}")


@dataclass(frozen=True)
class VolumeFolder(Store):
    """One folder of a volume. Nothing lies above the volume's top."""

    volume: Volume = field(compare=False, repr=False)
    top: str = ""
    root: str = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "root", f"{self.volume.name}/{self.top}".rstrip("/"))

    @property
    def remote(self) -> bool:
        return self.volume.remote

    @property
    def forkable(self) -> bool:
        return self.volume.forkable

    def names(self, folder: str) -> Iterable[str]:
        files, folders = self._listing(folder)
        return {*files, *folders}

    def folders(self, folder: str) -> Iterable[str]:
        return self._listing(folder)[1]

    def is_folder(self, path: str) -> bool:
        return (key := self._key(path)) is not None and self.volume.is_folder(key)

    def read(self, path: str, start: int = 0, count: int | None = None) -> bytes:
        if not (key := self._key(path)):
            raise absent_file(self.name(path))
        return self.volume.read(key, start, count)

    def pieces(self, path: str) -> Iterator[bytes]:
        return self.volume.pieces(key) if (key := self._key(path)) else super().pieces(path)

    def stamp(self, path: str) -> Stamp | None:
        return self.volume.stamp(key) if (key := self._key(path)) else None

    def at(self, folder: str) -> "VolumeFolder":
        return VolumeFolder(self.volume, self._key(folder) or "")

    def name(self, path: str) -> str:
        return f"{self.root}/{path}"

    def resolve(self, path: str) -> str:
        return f"{self.volume.name}/{posixpath.normpath(posixpath.join(self.top, path))}"

    def local_paths(self, path: str) -> list[str]:
        return [] if (key := self._key(path)) is None else self.volume.local_paths(key)

    def refresh(self) -> None:
        self.volume.refresh()

    def _listing(self, folder: str) -> tuple[Collection[str], Collection[str]]:
        return ((), ()) if (key := self._key(folder)) is None else self.volume.listing(key)

    def _key(self, path: str) -> str | None:
        return plain_key(posixpath.join(self.top, path))


def plain_key(path: str) -> str | None:
    """Without dots and spare slashes. None for a path that leads out of the top."""
    key = posixpath.normpath(path.lstrip("/"))
    return None if key == ".." or key.startswith("../") else "" if key == "." else key
