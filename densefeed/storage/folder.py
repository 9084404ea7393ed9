"""A folder on a local or mounted file system."""

import errno
import os
import stat
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from densefeed.errors import DataError
from densefeed.storage.store import MAX_FILE_BYTES, PathLike, Stamp, Store, too_large

_T = TypeVar("_T")

_RETRY_PAUSES = (0.0, 0.2)  # seconds
_RANGES_AT_ONCE = 64


@dataclass(frozen=True)
class Folder(Store):
    root: str
    forkable = True

    def names(self, folder: str) -> Iterator[str]:
        return (entry.name for entry in self._entries(folder))

    def folders(self, folder: str) -> Iterator[str]:
        entries = self._entries(folder)  # `is_dir` fails on a link that is a loop
        return (e.name for e in entries if (os.path.isdir(e) if e.is_symlink() else e.is_dir()))

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(self.name(path))

    def read(self, path: str, start: int = 0, count: int | None = None) -> bytes:
        name = self.name(path)
        try:
            return retried(_read, name, start, count)
        except (FileNotFoundError, NotADirectoryError) as error:
            raise DataError(
                f"{name} cannot be read: {error.strerror}. Add it, or correct the path."
            ) from None
        except OSError as error:
            raise DataError(
                f"{name} cannot be read: {error.strerror}. Check that it is a file, and check its"
                " permissions and its disk."
            ) from None

    def ranges(self, path: str, ranges: Sequence[tuple[int, int]]) -> Iterator[bytes]:
        for start in range(0, len(ranges), _RANGES_AT_ONCE):
            some = ranges[start : start + _RANGES_AT_ONCE]
            try:
                yield from _read_ranges(self.name(path), some)
            except OSError:  # `read` tries again, and explains a lasting error
                yield from super().ranges(path, some)

    def stamp(self, path: str) -> Stamp | None:
        try:
            status = retried(os.stat, self.name(path))
        except OSError:
            return None
        return Stamp(status.st_size, status.st_mtime_ns, status.st_ctime_ns)

    def at(self, folder: str) -> "Folder":
        path = Path(self.root)
        for part in filter(None, folder.split("/")):
            path = path.parent if part == ".." else path / part
        return Folder(str(path))

    def resolve(self, path: str) -> str:
        return os.path.realpath(self.name(path))

    def local_paths(self, path: str) -> list[str]:
        return [self.name(path)]

    def link_target(self, path: str) -> str | None:
        return os.readlink(name) if os.path.islink(name := self.name(path)) else None

    def _entries(self, folder: str) -> Iterator[os.DirEntry[str]]:
        try:
            with os.scandir(Path(self.root, folder)) as entries:
                yield from entries
        except (FileNotFoundError, NotADirectoryError):
            return
        except OSError as error:
            raise DataError(f"{error.filename} cannot be listed: {error.strerror}.") from None


def retried(access: Callable[..., _T], *args: Any, **kwargs: Any) -> _T:
    """Call `access`, and retry after the temporary errors of a network file system.

    `access` must open its files on each call, since reopening is what fixes a stale handle.
    """
    for pause in _RETRY_PAUSES:
        try:
            return access(*args, **kwargs)
        except OSError as error:
            if error.errno not in (errno.ESTALE, errno.EIO):
                raise
        time.sleep(pause)
    return access(*args, **kwargs)


def _read(name: str, start: int, count: int | None) -> bytes:
    status = os.stat(name)  # before opening the file, since opening a pipe would wait for a writer
    if not (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)):
        raise DataError(f"{name} is a pipe, socket or device. Put a regular file in its place.")
    if count is None and status.st_size > MAX_FILE_BYTES:
        raise too_large(name, status.st_size)
    # A file object makes several more system calls, which shows with small files.
    descriptor = os.open(name, os.O_RDONLY | getattr(os, "O_BINARY", 0))
    try:
        wanted = os.fstat(descriptor).st_size - start if count is None else count
        if start:
            os.lseek(descriptor, start, os.SEEK_SET)
        data = os.read(descriptor, max(wanted, 0))
        while len(data) < wanted and (more := os.read(descriptor, wanted - len(data))):
            data += more
        return data
    finally:
        os.close(descriptor)


def _read_ranges(name: str, ranges: Sequence[tuple[int, int]]) -> list[bytes]:
    with open(name, "rb", buffering=0) as file:
        return [os.pread(file.fileno(), count, start) for start, count in ranges]


def read_file(path: PathLike) -> bytes:
    """Read a local file that is not part of a dataset, such as a list or a prediction."""
    return Folder("").read(os.fspath(path))


is_file = os.path.isfile
