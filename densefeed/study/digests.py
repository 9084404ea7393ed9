"""Digests of files' contents. Each file is read once, and again only after it has changed."""

import functools
import hashlib
import os
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from densefeed.errors import DataError
from densefeed.storage.derived import derived_folder
from densefeed.storage.store import DIGEST_BYTES, Stamp, Store
from densefeed.storage.writing import write_bytes
from densefeed.terminal import with_progress

# The most that is read for one digest.
MOST_BYTES, MOST_REMOTE_BYTES = 64 * 10**9, 256 * 10**6
_READERS = 8
_BYTES_WITH_PROGRESS = 10**9
# File times are coarse, so a file that is this new may change again and keep its stamp.
_SETTLED_NANOSECONDS = 2 * 10**9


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

    def __init__(self, cache: Path) -> None:
        self._folder = derived_folder(cache) / "file-digests"
        self._stamps: dict[tuple[str, str], Stamp | None] = {}
        self._known = functools.cache(self._load)  # the digests of a store's files, by its root

    def of(self, files: Iterable[File], read: bool = True) -> Digest:
        """The digest of the files' contents, in order. It does not depend on their location.

        Roles are read from the smallest to the largest, so labels come first, up to `MOST_BYTES`.
        For the remaining files, or all if `read` is false, only size and modification time count.
        """
        stamps = self._stamped(files)
        present = {file: stamp for file, stamp in stamps.items() if stamp}
        roles = _roles_to_read(present) if read else set()
        self._read({file: stamp for file, stamp in present.items() if file.role in roles})
        digest = hashlib.sha256()
        for file, stamp in stamps.items():
            if not stamp:
                digest.update(b"absent")
            elif file.role in roles:
                digest.update(self._cached(file, stamp) or b"unreadable")
            else:
                digest.update(f"{stamp.size} {stamp.modified} ".encode())
        modified = max((stamp.modified for stamp in present.values()), default=0)
        return Digest(digest.hexdigest()[:16], modified / 1e9)

    def each(self, files: Iterable[File]) -> dict[File, bytes]:
        """The digest of each readable file. Beyond `MOST_BYTES`, only cached ones are given."""
        present = {file: stamp for file, stamp in self._stamped(files).items() if stamp}
        if _roles_to_read(present):
            self._read(present)
        return {f: digest for f, stamp in present.items() if (digest := self._cached(f, stamp))}

    def _cached(self, file: File, stamp: Stamp) -> bytes | None:
        return self._known(file.store.root).get(_key(file, stamp))

    def _stamped(self, files: Iterable[File]) -> dict[File, Stamp | None]:
        """The stamp of each distinct file, or None if the file is absent."""
        unique = {(file.store.root, file.path): file for file in files}
        new = [file for key, file in unique.items() if key not in self._stamps]

        def take_stamps(first: int) -> None:
            for store, path, _ in new[first::_READERS]:
                self._stamps[store.root, path] = store.stamp(path)

        with ThreadPoolExecutor(_READERS) as pool:  # network file systems are slow
            list(pool.map(take_stamps, range(_READERS)))
        return {file: self._stamps[key] for key, file in unique.items()}

    def _read(self, files: dict[File, Stamp]) -> None:
        """Compute the digests that are not cached yet."""
        new = {file: stamp for file, stamp in files.items() if not self._cached(file, stamp)}
        settled = time.time_ns() - _SETTLED_NANOSECONDS
        to_save: dict[str, dict[bytes, bytes]] = defaultdict(dict)
        pool = ThreadPoolExecutor(_READERS)
        try:
            digests: Iterable[bytes | None] = pool.map(_contents, new)
            if sum(stamp.size for stamp in new.values()) > _BYTES_WITH_PROGRESS:
                digests = with_progress(digests, len(new), "Reading new files for their digest")
            for (file, stamp), digest in zip(new.items(), digests, strict=True):
                if digest:
                    self._known(file.store.root)[_key(file, stamp)] = digest
                    if max(stamp.modified, stamp.changed) <= settled:
                        to_save[file.store.root][_key(file, stamp)] = digest
        finally:
            pool.shutdown(cancel_futures=True)
        for root, entries in to_save.items():
            pairs = (self._load(root) | entries).items()  # another job may have added to the file
            with suppress(OSError):  # without a writable cache, files are read again next time
                write_bytes(self._path(root), b"".join(key + value for key, value in pairs))

    def _path(self, root: str) -> Path:
        return self._folder / f"{digest_of_text(root)}.v1"

    def _load(self, root: str) -> dict[bytes, bytes]:
        """Read a store's cache file, in which keys and digests of equal length alternate."""
        try:
            data = self._path(root).read_bytes()
        except OSError:
            return {}
        size = DIGEST_BYTES
        starts = range(0, len(data) - 2 * size + 1, 2 * size)
        return {data[i : i + size]: data[i + size : i + 2 * size] for i in starts}


def _roles_to_read(files: dict[File, Stamp]) -> set[str]:
    sizes = Counter[str]()
    for file, stamp in files.items():
        sizes[file.role] += stamp.size
    left = MOST_REMOTE_BYTES if any(file.store.remote for file in files) else MOST_BYTES
    roles = set()
    for role in sorted(sizes, key=lambda role: (sizes[role], role)):
        left -= sizes[role]
        if left >= 0:
            roles.add(role)
    return roles


def _hash(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:DIGEST_BYTES]


def _key(file: File, stamp: Stamp) -> bytes:
    return _hash(os.fsencode(f"{file.path}\0{stamp.size} {stamp.modified} {stamp.changed}"))


def _contents(file: File) -> bytes | None:
    try:
        return file.store.content_digest(file.path)
    except DataError:  # the job reports the error if it needs the file
        return None
