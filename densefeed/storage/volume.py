"""The base of archives, buckets and merged stores, which look up their files by a key."""

import posixpath
from abc import abstractmethod
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field

from densefeed.storage.store import Stamp, Store, absent_file


class Volume(Store):
    """A store whose methods take only keys. A key is a normalised path, and the top's key is "".

    Other code uses a volume through a `VolumeFolder`, which turns any path into a key.
    """

    @abstractmethod
    def contents(self, folder: str) -> tuple[Collection[str], Collection[str]]:
        """The names of the files in `folder`, and the names of the folders in it."""

    def names(self, folder: str) -> Iterable[str]:
        files, folders = self.contents(folder)
        return {*files, *folders}

    def folders(self, folder: str) -> Iterable[str]:
        return self.contents(folder)[1]

    def at(self, folder: str) -> "VolumeFolder":
        return VolumeFolder(self, plain_key(folder) or "")

    def name(self, path: str) -> str:
        return f"{self.root}/{path}"

    def crc(self, key: str) -> int | None:
        """A file's CRC-32, if that is known without reading the file."""
        return None


@dataclass(frozen=True)
class VolumeFolder(Store):
    """One folder of a volume. A path that leads above the volume's top is treated as absent."""

    volume: Volume = field(compare=False, repr=False)
    top: str = ""
    root: str = field(init=False)

    def __post_init__(self) -> None:
        root = self.volume.name(self.top).rstrip("/")
        vars(self).update(root=root, remote=self.volume.remote, forkable=self.volume.forkable)

    def names(self, folder: str) -> Iterable[str]:
        return () if (key := self._key(folder)) is None else self.volume.names(key)

    def folders(self, folder: str) -> Iterable[str]:
        return () if (key := self._key(folder)) is None else self.volume.folders(key)

    def is_folder(self, path: str) -> bool:
        return (key := self._key(path)) is not None and self.volume.is_folder(key)

    def read(self, path: str, start: int = 0, count: int | None = None) -> bytes:
        if not (key := self._key(path)):
            raise absent_file(self.name(path))
        return self.volume.read(key, start, count)

    def pieces(self, path: str) -> Iterator[bytes]:
        return self.volume.pieces(key) if (key := self._key(path)) else super().pieces(path)

    def is_compressed(self, path: str) -> bool:
        return (key := self._key(path)) is not None and self.volume.is_compressed(key)

    def stamp(self, path: str) -> Stamp | None:
        return self.volume.stamp(key) if (key := self._key(path)) else None

    def at(self, folder: str) -> "VolumeFolder":
        return self.volume.at(posixpath.join(self.top, folder))

    def name(self, path: str) -> str:
        return f"{self.root}/{path}"

    def resolve(self, path: str) -> str:
        return self.volume.name(posixpath.normpath(posixpath.join(self.top, path)))

    def local_paths(self, path: str) -> list[str]:
        return [] if (key := self._key(path)) is None else self.volume.local_paths(key)

    def refresh(self) -> None:
        self.volume.refresh()

    def _key(self, path: str) -> str | None:
        return plain_key(posixpath.join(self.top, path))


def plain_key(path: str) -> str | None:
    """`path` without `.`, `..` and extra slashes. None for a path that leads above the top."""
    key = posixpath.normpath(path.lstrip("/"))
    if key == ".." or key.startswith("../"):
        return None
    return "" if key == "." else key
