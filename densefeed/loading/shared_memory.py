"""Memory that several processes map.

It is an anonymous file (Linux's memfd), so the size of /dev/shm does not limit it, and the kernel
frees it when the last process that uses it ends, however that process ends.
"""

import ctypes
import errno
import math
import mmap
import os
import sys
import weakref
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import DTypeLike

from densefeed.samples import Array

FILE_BYTES = 1 << 50
"""The file is sparse: only the pages that have been written take memory."""

_SMALLEST_WINDOW = 1 << 24
_CLOSE_ON_EXEC = 1
_MADV_POPULATE_READ = 22


class SharedFile:
    """Owns the descriptor of an anonymous file, which forked processes inherit."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        weakref.finalize(self, os.close, descriptor).atexit = False

    @classmethod
    def create(cls, name: str) -> "SharedFile":
        """Raises OSError on a system that has no such files, or that limits their size."""
        if sys.platform != "linux":
            raise OSError(errno.ENOSYS, "it needs Linux")
        # Many builds of Python lack os.memfd_create, though the C library has it.
        descriptor = ctypes.CDLL(None, use_errno=True).memfd_create(name.encode(), _CLOSE_ON_EXEC)
        if descriptor < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        file = cls(descriptor)
        os.ftruncate(descriptor, FILE_BYTES)
        return file

    @classmethod
    def of_process(cls, pid: int, descriptor: int, name: str) -> "SharedFile | None":
        """The file called `name` that another process holds, or None if it is not on this node."""
        path = f"/proc/{pid}/fd/{descriptor}"
        try:
            if name in os.readlink(path):
                return cls(os.open(path, os.O_RDWR))
        except OSError:
            pass
        return None


class Window:
    """Maps a shared file from the byte `start` on. The mapping grows as more of it is used."""

    def __init__(self, file: SharedFile, start: int = 0) -> None:
        self._file, self._start = file, start
        self._mapping = mmap.mmap(file.descriptor, _SMALLEST_WINDOW, offset=start)
        self._populated = 0  # how many bytes of this mapping have been in the page table

    def array(self, offset: int, shape: Sequence[int], dtype: DTypeLike = np.uint8) -> Array:
        """An array on the shared pages. Every view of this array keeps it alive."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        return np.ndarray(shape, dtype, self.reaching(offset + size), offset)

    def populate(self, stop: int) -> None:
        """Map the first `stop` bytes in one call, which is faster than a fault for each page."""
        mapping, stop = self.reaching(stop), round_up(stop, mmap.PAGESIZE)
        if stop > self._populated:
            with suppress(OSError):  # It needs Linux 5.14, and only saves time.
                mapping.madvise(_MADV_POPULATE_READ, self._populated, stop - self._populated)
            self._populated = stop

    def free(self, start: int, stop: int) -> None:
        """Give the whole pages from `start` to `stop` back to the system, in all processes."""
        start, stop = round_up(start, mmap.PAGESIZE), stop - stop % mmap.PAGESIZE
        if start < stop:
            self.reaching(stop).madvise(mmap.MADV_REMOVE, start, stop - start)

    def reaching(self, stop: int) -> mmap.mmap:
        """A mapping that holds at least the first `stop` bytes."""
        mapping = self._mapping
        if stop > len(mapping):  # arrays on the smaller mapping keep it, and stay valid
            size = round_up(2 * stop, mmap.PAGESIZE)
            mapping = self._mapping = mmap.mmap(self._file.descriptor, size, offset=self._start)
            self._populated = 0
        return mapping


def round_up(number: int, multiple: int) -> int:
    return number + -number % multiple
