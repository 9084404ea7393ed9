"""The interface that folders, archives and buckets share."""

import hashlib
import itertools
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from densefeed.errors import DataError

PathLike: TypeAlias = str | os.PathLike[str]

MAX_FILE_BYTES = 1 << 30
PIECE_BYTES = 1 << 23
DIGEST_BYTES = 16
# Reading a gap of this many bytes between two ranges is cheaper than a second request.
_LOCAL_GAP, _REMOTE_GAP = 1 << 16, 1 << 20
TILES_ADVICE = "For segmentation, 'dataset.tile=[512,512]' reads a TIFF of any size in tiles."


class Stamp(NamedTuple):
    """A file's size and times in nanoseconds. The stamp changes whenever the contents change."""

    size: int
    modified: int
    changed: int


def absent_file(name: str) -> DataError:
    return DataError(f"{name} is missing. Add it, or leave the sample out with dataset.exclude.")


def too_large(name: str, size: int) -> DataError:
    message = (
        f"{name} holds {size:,} bytes, over the limit of {MAX_FILE_BYTES:,}. Split it into smaller"
        " files, or leave the sample out with dataset.exclude."
    )
    if name.lower().endswith((".tif", ".tiff")):
        message += f" {TILES_ADVICE}"
    return DataError(message)


class Store(ABC):
    """The files under one `root`. Paths are relative to it, with forward slashes.

    Several threads use a store at once, and worker processes get a copy of it.

    Attributes:
        root: The name of the top folder in messages and cache keys.
        remote: Whether a read waits for a network, so that many reads should run at once.
        forkable: Whether a forked process can use the store. It must then hold no open file,
            connection or lock.
    """

    root: str
    remote: bool = False
    forkable: bool = False

    @abstractmethod
    def names(self, folder: str, /) -> Iterable[str]:
        """The names of the files and folders in `folder`, in any order. Empty if it is absent."""

    @abstractmethod
    def folders(self, folder: str, /) -> Iterable[str]:
        """The names of the folders in `folder`."""

    @abstractmethod
    def is_folder(self, path: str, /) -> bool: ...

    @abstractmethod
    def read(self, path: str, /, start: int = 0, count: int | None = None) -> bytes:
        """A whole file, or at most `count` bytes from `start`. Failure is a `DataError`."""

    @abstractmethod
    def stamp(self, path: str, /) -> Stamp | None:
        """The file's stamp, or None if there is nothing at `path`."""

    @abstractmethod
    def at(self, folder: str) -> "Store":
        """The store whose top is `folder`, which may be `..`."""

    def pieces(self, path: str, /) -> Iterator[bytes]:
        """Read a file of any size in consecutive pieces."""
        for start in itertools.count(0, PIECE_BYTES):
            yield (piece := self.read(path, start, PIECE_BYTES))
            if len(piece) < PIECE_BYTES:
                return

    def content_digest(self, path: str, /) -> bytes:
        """The start of the file's SHA-256. Caches, jobs and checkpoints depend on this value."""
        digest = hashlib.sha256()
        for piece in self.pieces(path):
            digest.update(piece)
        return digest.digest()[:DIGEST_BYTES]

    def ranges(self, path: str, ranges: Sequence[tuple[int, int]], /) -> Iterator[bytes]:
        """The bytes of each (start, count) of a file. Ranges that lie close share a request."""
        most_gap = _REMOTE_GAP if self.remote else _LOCAL_GAP
        groups: list[list[tuple[int, int]]] = []
        end = 0
        for start, count in ranges:
            near = groups and 0 <= start - end <= most_gap
            if not near or start + count - groups[-1][0][0] > PIECE_BYTES:
                groups.append([])
            groups[-1].append((start, count))
            end = start + count
        for group in groups:
            first = group[0][0]
            data = self.read(path, first, sum(group[-1]) - first)
            yield from (data[start - first : start - first + count] for start, count in group)

    def is_compressed(self, path: str, /) -> bool:
        """Whether reading a range of the file means inflating all that comes before it."""
        return False

    def name(self, path: str) -> str:
        """The full name of `path` in messages and cache keys."""
        return os.path.join(self.root, path)

    def resolve(self, path: str) -> str:
        """The canonical name, which is the same for all paths that lead to one file or folder."""
        return os.path.normpath(self.name(path))

    def local_paths(self, path: str, /) -> list[str]:
        """Where `path` would be in this machine's folders. Empty for an archive or a bucket."""
        return []

    def refresh(self) -> None:  # noqa: B027
        """Update any stamps that the store remembers."""

    def link_target(self, path: str) -> str | None:
        return None
