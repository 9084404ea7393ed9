"""What every kind of store offers."""

import functools
import itertools
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeAlias

from densefeed.errors import DataError

PathLike: TypeAlias = str | os.PathLike[str]

MAX_FILE_BYTES = 1 << 30
PIECE_BYTES = 1 << 23


class Stamp(NamedTuple):
    """Differs whenever a file's contents do. Times are in nanoseconds."""

    size: int
    modified: int
    changed: int


def absent_file(name: str) -> DataError:
    return DataError(f"{name} is missing. Add it, or leave the sample out with dataset.exclude.")


def too_large(name: str, size: int) -> DataError:
    return DataError(
        f"{name} holds {size:,} bytes, over the limit of {MAX_FILE_BYTES:,}. Split it into smaller"
        " files, or leave the sample out with dataset.exclude."
    )


def in_pieces(read: Callable[[int, int], bytes]) -> Iterator[bytes]:
    """All that `read(start, count)` gives."""
    for start in itertools.count(0, PIECE_BYTES):
        yield (piece := read(start, PIECE_BYTES))
        if len(piece) < PIECE_BYTES:
            return


class Store(ABC):
    """The files under one `root`. Paths are relative to it, with forward slashes.

    Several threads use a store at once, and worker processes get a copy of it.
    """

    root: str
    """How messages and the caches name its top."""

    @property
    def remote(self) -> bool:
        """Whether a read waits for a network, so that many should be under way at once."""
        return False

    @property
    def forkable(self) -> bool:
        """Whether a forked process can use it, as it holds no open file, connection or lock."""
        return False

    @abstractmethod
    def names(self, folder: str) -> Iterable[str]:
        """All that `folder` holds, in any order; nothing if it is absent."""

    @abstractmethod
    def folders(self, folder: str) -> Iterable[str]:
        """Those of its `names` that are folders."""

    @abstractmethod
    def is_folder(self, path: str) -> bool: ...

    @abstractmethod
    def read(self, path: str, start: int = 0, count: int | None = None) -> bytes:
        """A whole file, or at most `count` bytes from `start`. Failure is a `DataError`."""

    @abstractmethod
    def stamp(self, path: str) -> Stamp | None:
        """None if there is nothing at `path`."""

    @abstractmethod
    def at(self, folder: str) -> "Store":
        """The store whose top is `folder`, which may be `..`."""

    def pieces(self, path: str) -> Iterator[bytes]:
        """A file of any size, from its start to its end."""
        return in_pieces(functools.partial(self.read, path))

    def name(self, path: str) -> str:
        """How messages and the caches name a path."""
        return os.path.join(self.root, path)

    def resolve(self, path: str) -> str:
        """The name that every way to this file or folder shares."""
        return os.path.normpath(self.name(path))

    def local_paths(self, path: str) -> list[str]:
        """Where `path` would lie in this machine's folders. An archive or a bucket has none."""
        return []

    def refresh(self) -> None:  # noqa: B027
        """Bring up to date any stamps that it remembers."""

    def link_target(self, path: str) -> str | None:
        return None
