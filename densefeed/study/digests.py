"""Digests of files' contents. Each file is read once, and again only after it has changed."""

import functools
import hashlib
import os
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from densefeed.errors import DataError
from densefeed.storage.derived import derived_folder
from densefeed.storage.store import Stamp, Store
from densefeed.storage.writing import write_bytes

MOST_BYTES, MOST_REMOTE_BYTES = 64 * 10**9, 256 * 10**6
_SIZE = 16  # the length of a digest, in bytes
_READERS = 8
_BYTES_WITH_PROGRESS = 10**9
# File times are coarse, so a file that is this new may change again and keep its stamp.
_SETTLED_NANOSECONDS = 2 * 10**9

Progress = Callable[[Iterable[Any], int, str], Iterable[Any]]


class File(NamedTuple):
    store: Store
    path: str
    role: str = ""


class Digest(NamedTuple):
    """A hash of some files, and their latest modification time in seconds."""

    value: str
    modified: float = 0


def digest_of_text(text: str) -> str:
    return _hash(text.encode(errors="backslashreplace")).hex()[:16]


class FileDigests:
    """Computes digests, and caches each file's in `cache`, keyed by its name, size and times."""

    def __init__(self, cache: Path, progress: Progress = lambda items, *_: items) -> None:
        self._folder = derived_folder(cache) / "file-digests"
        self._progress = progress
        self._stamps: dict[tuple[str, str], Stamp | None] = {}
        self._known = functools.cache(self._load)  # the digests of a store's files, by its root

    def of(self, files: Iterable[File], read: bool = True) -> Digest:
        """The digest of the files' contents, in order. It does not depend on their location.

        Roles are read from the smallest to the largest, so labels come first, up to `MOST_BYTES`.
        The remaining files count by size and modification time, as all do if `read` is false.
        """
        stamped = self._stamped(files)
        present = [(file, stamp) for file, stamp in stamped if stamp]
        roles = _roles_to_read(present) if read else set()
        self._read([(file, stamp) for file, stamp in present if file.role in roles])
        digest = hashlib.sha256()
        for file, stamp in stamped:
            if not stamp:
                digest.update(b"absent")
            elif file.role in roles:
                digest.update(self._known(file.store.root).get(_key(file, stamp), b"unreadable"))
            else:
                digest.update(f"{stamp.size} {stamp.modified} ".encode())
        modified = max((stamp.modified for _, stamp in present), default=0)
        return Digest(digest.hexdigest()[:16], modified / 1e9)

    def each(self, files: Iterable[File]) -> dict[File, bytes]:
        """The digest of each readable file. Beyond `MOST_BYTES`, only cached ones are given."""
        present = [(file, stamp) for file, stamp in self._stamped(files) if stamp]
        if _roles_to_read(present):
            self._read(present)
        found = {file: self._known(file.store.root).get(_key(file, s)) for file, s in present}
        return {file: digest for file, digest in found.items() if digest}

    def _stamped(self, files: Iterable[File]) -> list[tuple[File, Stamp | None]]:
        unique = {(file.store.root, file.path): file for file in files}
        self._take_stamps([file for key, file in unique.items() if key not in self._stamps])
        return [(file, self._stamps[key]) for key, file in unique.items()]

    def _take_stamps(self, files: Sequence[File]) -> None:
        def take(first: int) -> None:
            for store, path, _ in files[first::_READERS]:
                self._stamps[store.root, path] = store.stamp(path)

        with ThreadPoolExecutor(_READERS) as pool:  # network file systems are slow
            list(pool.map(take, range(_READERS)))

    def _read(self, files: Sequence[tuple[File, Stamp]]) -> None:
        new = [(f, stamp) for f, stamp in files if _key(f, stamp) not in self._known(f.store.root)]
        if not new:
            return
        settled = time.time_ns() - _SETTLED_NANOSECONDS
        recent = set()
        pool = ThreadPoolExecutor(_READERS)
        try:
            digests: Iterable[bytes | None] = pool.map(_contents, (file for file, _ in new))
            if sum(stamp.size for _, stamp in new) > _BYTES_WITH_PROGRESS:
                digests = self._progress(digests, len(new), "Reading new files for their digest")
            for (file, stamp), digest in zip(new, digests, strict=True):
                if digest:
                    self._known(file.store.root)[_key(file, stamp)] = digest
                if max(stamp.modified, stamp.changed) > settled:
                    recent.add(_key(file, stamp))
        finally:
            pool.shutdown(cancel_futures=True)
        for root in {file.store.root for file, _ in new}:
            added = (_key(file, stamp) for file, stamp in new if file.store.root == root)
            kept = {k: self._known(root).get(k) for k in added if k not in recent}
            if entries := {key: digest for key, digest in kept.items() if digest}:
                pairs = (self._load(root) | entries).items()
                with suppress(OSError):  # without a writable cache, files are read again next time
                    write_bytes(self._path(root), b"".join(key + value for key, value in pairs))

    def _path(self, root: str) -> Path:
        return self._folder / f"{digest_of_text(root)}.v1"

    def _load(self, root: str) -> dict[bytes, bytes]:
        try:
            data = self._path(root).read_bytes()
        except OSError:
            return {}
        starts = range(0, len(data) - 2 * _SIZE + 1, 2 * _SIZE)
        return {data[i : i + _SIZE]: data[i + _SIZE : i + 2 * _SIZE] for i in starts}


def _roles_to_read(files: Sequence[tuple[File, Stamp]]) -> set[str]:
    sizes = Counter[str]()
    for file, stamp in files:
        sizes[file.role] += stamp.size
    left = MOST_REMOTE_BYTES if any(file.store.remote for file, _ in files) else MOST_BYTES
    roles = set()
    for role in sorted(sizes, key=lambda role: (sizes[role], role)):
        left -= sizes[role]
        if left >= 0:
            roles.add(role)
    return roles


def _hash(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:_SIZE]


def _key(file: File, stamp: Stamp) -> bytes:
    return _hash(os.fsencode(f"{file.path}\0{stamp.size} {stamp.modified} {stamp.changed}"))


def _contents(file: File) -> bytes | None:
    digest = hashlib.sha256()
    try:
        for piece in file.store.pieces(file.path):
            digest.update(piece)
    except DataError:  # the job reports the error if it needs the file
        return None
    return digest.digest()[:_SIZE]
