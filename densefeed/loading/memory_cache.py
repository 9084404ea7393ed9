"""`cache=memory`: one copy of the decoded arrays for all the workers and ranks of a node."""

import json
import os
import secrets
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from densefeed.loading.cache import StoringCache
from densefeed.loading.shared_memory import SharedFile, Window, round_up
from densefeed.samples import Array
from densefeed.storage.store import Stamp

if sys.platform != "win32":
    import fcntl

_ALIGNMENT = 64
_LENGTH_BYTES = 8


def memory_cache(max_bytes: int) -> StoringCache:
    try:
        return SharedMemoryCache(max_bytes)
    except OSError:  # workers are threads on such a system, so they still share one copy
        return PrivateMemoryCache(max_bytes)


class SharedMemoryCache(StoringCache):
    """A log in shared memory, to which any process may append.

    The first 8 bytes give the log's length. Each entry is the length of its description, the
    description as JSON, and the array. The log's length grows only after an entry is whole, so a
    writer that is killed leaves nothing behind. Each process keeps its own index of the entries.
    """

    def __init__(self, max_bytes: int) -> None:
        super().__init__(max_bytes)
        self._token = secrets.randbits(62)
        self._attach(SharedFile.create(_name(self._token)))

    def _attach(self, file: SharedFile) -> None:
        self._file, self._window = file, Window(file)
        self._length = self._window.array(0, [1], np.int64).data
        self._entries: dict[str, tuple[Stamp, Array]] = {}
        self._indexed = 0

    @property
    def used_bytes(self) -> int:
        return self._length[0]

    def address(self) -> list[int]:
        """What another process on this node needs in order to `share` this cache."""
        return [os.getpid(), self._file.descriptor, self._token]

    def share(self, addresses: Iterable[Sequence[int]]) -> None:
        """Use the first of the ranks' caches that is on this node, in place of this one's own."""
        for pid, descriptor, token in addresses:
            if token == self._token:
                return
            if file := SharedFile.of_process(pid, descriptor, _name(token)):
                self._token = token
                self._attach(file)
                return

    def _get(self, key: str, stamp: Stamp) -> Array | None:
        if self._indexed < self.used_bytes:
            with self._lock:
                self._index_new_entries()
        entry = self._entries.get(key)
        return entry[1] if entry and entry[0] == stamp else None

    def _index_new_entries(self) -> None:
        while self._indexed < self.used_bytes:
            start = _ALIGNMENT + self._indexed
            length = int.from_bytes(os.pread(self._file.descriptor, _LENGTH_BYTES, start))
            text = os.pread(self._file.descriptor, length, start + _LENGTH_BYTES)
            key, stamp, size, dtype, shape = json.loads(text)
            offset = round_up(start + _LENGTH_BYTES + length, _ALIGNMENT)
            array = self._window.array(offset, shape, _dtype(dtype))
            array.flags.writeable = False
            self._entries[key] = (Stamp(*stamp), array)
            self._indexed = round_up(offset + size, _ALIGNMENT) - _ALIGNMENT

    def _put(self, key: str, stamp: Stamp, array: Array) -> None:
        if array.dtype.hasobject:  # its addresses would mean nothing in another process
            return
        with self._lock:
            fcntl.lockf(self._file.descriptor, fcntl.LOCK_EX)
            try:
                has_room = self._append(key, stamp, array)
            finally:
                fcntl.lockf(self._file.descriptor, fcntl.LOCK_UN)
        if not has_room:
            self._cap_reached()

    def _append(self, key: str, stamp: Stamp, array: Array) -> bool:
        """Add the array unless it is cached already. Returns False if there is no room."""
        self._index_new_entries()
        if key in self._entries and self._entries[key][0] == stamp:
            return True
        dtype = np.lib.format.dtype_to_descr(array.dtype)
        text = json.dumps([key, list(map(int, stamp)), array.nbytes, dtype, array.shape]).encode()
        start = _ALIGNMENT + self._indexed
        offset = round_up(start + _LENGTH_BYTES + len(text), _ALIGNMENT)
        length = round_up(offset + array.nbytes, _ALIGNMENT) - _ALIGNMENT
        if length > self.max_bytes:
            return False
        # Writing to the file is faster than writing to a mapping, which faults on each new page.
        os.pwrite(self._file.descriptor, len(text).to_bytes(_LENGTH_BYTES) + text, start)
        data, written = array.reshape(-1).view(np.uint8), 0
        while written < len(data):
            written += os.pwrite(self._file.descriptor, data[written:].data, offset + written)
        self._length[0] = length
        return True

    def __reduce__(self) -> tuple[Any, ...]:
        return memory_cache, (self.max_bytes,)


class PrivateMemoryCache(StoringCache):
    """Keeps arrays in this process, on a system that has no shared memory for them."""

    def __init__(self, max_bytes: int) -> None:
        super().__init__(max_bytes)
        self._entries: dict[str, tuple[Stamp, Array]] = {}
        self.used_bytes = 0

    def _get(self, key: str, stamp: Stamp) -> Array | None:
        entry = self._entries.get(key)
        return entry[1] if entry and entry[0] == stamp else None

    def _put(self, key: str, stamp: Stamp, array: Array) -> None:
        with self._lock:
            used = self.used_bytes + array.nbytes
            if key in self._entries:
                used -= self._entries[key][1].nbytes
            if used <= self.max_bytes:
                self._entries[key], self.used_bytes = (stamp, array), used
                return
        self._cap_reached()

    def __reduce__(self) -> tuple[Any, ...]:
        return memory_cache, (self.max_bytes,)


def _name(token: int) -> str:
    return f"densefeed-cache-{token:016x}"


def _dtype(description: Any) -> np.dtype[Any]:
    """JSON has turned the tuples that describe a structured type's fields into lists."""
    if isinstance(description, str):
        return np.dtype(description)
    return np.lib.format.descr_to_dtype([tuple(field) for field in description])
