"""A folder of the local file system, or of one that is mounted in it."""

import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from densefeed.errors import DataError
from densefeed.storage.retry import retried
from densefeed.storage.store import MAX_FILE_BYTES, PathLike, Stamp, Store, too_large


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


def _read(name: str, start: int, count: int | None) -> bytes:
    status = os.stat(name)  # first, since opening a pipe waits for a writer
    if not (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)):
        raise DataError(f"{name} is a pipe, socket or device. Put a regular file in its place.")
    if count is None and status.st_size > MAX_FILE_BYTES:
        raise too_large(name, status.st_size)
    with open(name, "rb", buffering=0) as file:
        if start:
            file.seek(start)
        return file.read(-1 if count is None else count)


def read_file(path: PathLike) -> bytes:
    """One local file that is no part of a dataset, such as a list or a prediction."""
    return Folder("").read(os.fspath(path))


is_file = os.path.isfile
