"""The cache on disk, which ranks and sweep jobs share. docs/internals.md gives the format."""

import hashlib
import math
import mmap
import os
import shutil
import struct
import time
import uuid
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

import numpy as np

from densefeed.loading.cache import StoringCache
from densefeed.samples import Array
from densefeed.storage.folder import retried
from densefeed.storage.locks import lock_if_possible
from densefeed.storage.store import Stamp
from densefeed.storage.writing import write_bytes

FORMAT_VERSION = 1

_MAGIC = b"DFCACHE%d" % FORMAT_VERSION
_FIELDS = struct.Struct("<8s3q8sq4q")  # magic, stamp, dtype, axes, shape
_DATA_OFFSET = 128
_MAPPED_FROM = 1 << 19  # bytes; a smaller entry takes less time to read than to map
_ABANDONED_AFTER_SECONDS = 3600
_LOCKS = 256


class DiskCache(StoringCache):
    """Each array is one file, which appears complete and is never changed in place.

    A large entry is memory-mapped for one sample and then released. So a crop reads only its own
    rows, and each worker has only a few files open, however large the dataset is.

    A valid entry is never replaced, because on NFS the other nodes that map it would get a SIGBUS.
    The ledger, a file named `used`, holds the total size of the entries.
    """

    def __init__(self, folder: Path, max_bytes: int) -> None:
        super().__init__(max_bytes)
        self.folder = folder / f"decoded-v{FORMAT_VERSION}"
        self._swept = False

    def entries(self) -> Iterator[tuple[str, int]]:
        """Each entry's source file ("" if the entry is damaged) and its bytes on disk."""
        return ((source, size) for _, source, size in self._scan())

    def _scan(self) -> Iterator[tuple[Path, str, int]]:
        for path in self.folder.glob("??/*"):
            with suppress(FileNotFoundError), path.open("rb") as file:
                size = os.fstat(file.fileno()).st_size
                length = int.from_bytes(file.read(_DATA_OFFSET)[-4:], "little")
                file.seek(max(0, size - length))
                key = file.read(length) if length < size else b""
                known = self._entry(key) == str(path)
                yield path, (os.fsdecode(key.split(b"\0")[0]) if known else ""), size

    def remove(self, chosen: Callable[[str], bool]) -> None:
        """Remove the entries whose source file is `chosen`."""
        if self.folder.exists():
            with self._ledger_lock():
                (self.folder / "used").unlink(missing_ok=True)  # the next writer counts afresh
                for path in [path for path, source, _ in self._scan() if chosen(source)]:
                    path.unlink(missing_ok=True)

    def clear(self) -> None:
        if self.folder.exists():
            with self._ledger_lock():
                for child in self.folder.iterdir():
                    if child.is_dir():
                        shutil.rmtree(child, ignore_errors=True)
                (self.folder / "used").unlink(missing_ok=True)

    def _entry(self, key: bytes) -> str:
        name = hashlib.blake2b(key, digest_size=16).hexdigest()
        return os.path.join(self.folder, name[:2], name[2:])

    def _one_at_a_time(self, key: str) -> AbstractContextManager[object]:
        locks = self.folder / "locks"
        with suppress(OSError):  # `_put` reports a folder that cannot be written
            locks.mkdir(parents=True, exist_ok=True)
        return lock_if_possible(locks / str(zlib.crc32(os.fsencode(key)) % _LOCKS))

    def _get(self, key: str, stamp: Stamp) -> Array | None:
        try:
            return retried(self._load, os.fsencode(key), stamp)
        except OSError:
            return None

    def _load(self, encoded: bytes, stamp: Stamp) -> Array | None:
        """The array, or None if the entry is absent, damaged or outdated. It may raise OSError."""
        try:
            descriptor = os.open(self._entry(encoded), os.O_RDONLY | getattr(os, "O_BINARY", 0))
            try:
                size = os.fstat(descriptor).st_size
                data: bytes | mmap.mmap = (
                    os.read(descriptor, size)
                    if size < _MAPPED_FROM
                    else mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ)
                )
            finally:
                os.close(descriptor)
        except (FileNotFoundError, ValueError):  # absent, or emptied
            return None
        fields, checksum = data[: _FIELDS.size], data[_FIELDS.size : _FIELDS.size + 4]
        if len(data) < _DATA_OFFSET or zlib.crc32(fields) != int.from_bytes(checksum, "little"):
            return None
        magic, *values = _FIELDS.unpack(fields)
        dtype, shape = np.dtype(values[3].rstrip(b"\0")), values[5 : 5 + values[4]]
        count = math.prod(shape)
        # An entry ends with its key, so finding the key proves that the file is complete. Touching
        # a mapped page past the end of a truncated file would cause a SIGBUS.
        whole = data[_DATA_OFFSET + count * dtype.itemsize :] == encoded
        if magic != _MAGIC or tuple(values[:3]) != stamp or not whole:
            return None
        return np.frombuffer(data, dtype, count, _DATA_OFFSET).reshape(shape)

    def _put(self, key: str, stamp: Stamp, array: Array) -> None:
        try:
            if not retried(self._write, os.fsencode(key), stamp, array):
                self._cap_reached()
        except FileNotFoundError:  # the cache was cleared meanwhile; the next sample starts afresh
            pass
        except OSError as error:
            self._stop_admitting(f"The cache in {self.folder} cannot be written: {error.strerror}.")

    def _write(self, encoded: bytes, stamp: Stamp, array: Array) -> bool:
        """Write an entry. Returns False if it would take the cache over its size limit."""
        shape = (*array.shape, 0, 0, 0, 0)[:4]
        fields = _FIELDS.pack(_MAGIC, *stamp, array.dtype.str.encode(), array.ndim, *shape)
        header = (fields + struct.pack("<I", zlib.crc32(fields))).ljust(_DATA_OFFSET - 4, b"\0")
        partial = self.folder / "partial" / uuid.uuid4().hex
        try:
            partial.parent.mkdir(parents=True, exist_ok=True)
            self._sweep(partial.parent)
            with partial.open("wb") as file:
                file.writelines([header, struct.pack("<I", len(encoded)), array.data, encoded])
            with self._ledger_lock():
                return self._publish(partial, encoded, stamp)
        finally:
            with suppress(OSError):
                partial.unlink()

    def _publish(self, partial: Path, encoded: bytes, stamp: Stamp) -> bool:
        ledger, entry = self.folder / "used", Path(self._entry(encoded))
        if (present := entry.exists()) and self._load(encoded, stamp) is not None:
            return True
        growth = partial.stat().st_size - (entry.stat().st_size if present else 0)
        try:
            used = int(ledger.read_bytes())
        except (FileNotFoundError, ValueError):
            used = sum(size for _, size in self.entries())
        if used + growth > self.max_bytes:
            return False
        # The ledger is written before the entry. If the process is killed between the two, the
        # ledger is too high, so the cache still stays under its limit.
        write_bytes(ledger, b"%d" % (used + growth))
        entry.parent.mkdir(exist_ok=True)
        if present:
            partial.replace(entry)
            return True
        try:
            os.link(partial, entry)  # unlike a rename, this keeps another node's entry
        except FileExistsError:
            write_bytes(ledger, b"%d" % used)
        except OSError:  # a file system without hard links
            partial.replace(entry)
        return True

    @contextmanager
    def _ledger_lock(self) -> Iterator[None]:
        with self._lock, lock_if_possible(self.folder / "lock"):
            yield

    def _sweep(self, partials: Path) -> None:
        """Remove what killed jobs left half written."""
        if not self._swept:
            self._swept = True
            for path in partials.iterdir():
                with suppress(FileNotFoundError):
                    if time.time() - path.stat().st_mtime > _ABANDONED_AFTER_SECONDS:
                        path.unlink()
