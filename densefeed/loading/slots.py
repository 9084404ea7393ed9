"""A slot: the shared memory in which a worker process makes one batch.

The training process writes a request into a slot. A worker reads it, renders the batch's arrays
into the same slot, and writes a reply that says where they lie. Large arrays are never copied.
"""

import math
import mmap
import pickle
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from densefeed.loading.cores import memory_limit
from densefeed.loading.rows import SMALL_BYTES, Memory, too_large
from densefeed.loading.shared_memory import SharedFile, Window, round_up
from densefeed.samples import Array

_SLOT_BYTES = 1 << 38
_HEADER_BYTES = mmap.PAGESIZE


class Span(NamedTuple):
    """A range of bytes in a slot."""

    offset: int
    size: int


class Slot:
    """One process's view of a slot.

    Attributes:
        size: In the training process, how many of its bytes may be taking memory.
    """

    def __init__(self, file: SharedFile, number: int) -> None:
        self.number, self.size = number, 0
        self.window = Window(file, number * _SLOT_BYTES)
        self._header = self.window.array(0, 1)
        self._lent: list[tuple[weakref.ref[Array], Span]] = []

    @property
    def cancelled(self) -> bool:
        """Whether nobody wants the batch any more, so that a worker may skip it."""
        return bool(self._header[0])

    @cancelled.setter
    def cancelled(self, value: bool) -> None:
        self._header[0] = value

    def write(self, message: Any, offset: int = _HEADER_BYTES) -> Span:
        data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        self.window.array(offset, len(data)).data[:] = data
        return Span(offset, len(data))

    def read(self, span: Span) -> Any:
        return pickle.loads(self.window.array(*span).data)

    def unpack(self, outline: bytes, spans: Sequence[Span], copy: bool) -> dict[str, Any]:
        """The batch that `SlotMemory.pack` described. Unless copied, its arrays stay here."""
        buffers = [self.window.array(*span) for span in spans]
        if copy:
            buffers = [buffer.copy() for buffer in buffers]
        else:
            self._lent = list(zip(map(weakref.ref, buffers), spans, strict=True))
        batch: dict[str, Any] = pickle.loads(outline, buffers=buffers)
        return batch

    def is_held(self) -> bool:
        """Whether anything still refers to an array of the last batch, or to a view of one."""
        return any(array() is not None for array, _ in self._lent)

    def shrink(self, size: int) -> None:
        """Free the memory beyond `size` bytes, which no array may be using."""
        self.window.free(max(size, _HEADER_BYTES), round_up(self.size, mmap.PAGESIZE))
        self.size = size

    def free_all_but_held(self) -> None:
        """Free the memory around the arrays that the user still holds."""
        start = _HEADER_BYTES
        for offset, size in sorted(span for array, span in self._lent if array() is not None):
            self.window.free(start, offset)
            start = max(start, offset + size)
        self.shrink(start)


class SlotMemory(Memory):
    """Hands out the arrays of one batch from a slot, one after another."""

    def __init__(self, slot: Slot) -> None:
        super().__init__()
        self._slot, self.end = slot, _HEADER_BYTES
        self._blocks: list[tuple[Array, int]] = []

    def empty(self, shape: Sequence[int], dtype: DTypeLike) -> Array:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if size < SMALL_BYTES:
            return np.empty(shape, dtype)
        return self._allocate(size).view(dtype).reshape(shape)

    def pack(self, batch: dict[str, Any]) -> tuple[bytes, list[Span]]:
        """The batch without its large arrays, and where each of those lies in the slot."""
        spans = []

        def stays_in_outline(buffer: pickle.PickleBuffer) -> bool:
            data = np.frombuffer(buffer.raw(), np.uint8)
            if len(data) < SMALL_BYTES:
                return True
            spans.append(self._place(data))
            return False

        return pickle.dumps(batch, 5, buffer_callback=stays_in_outline), spans

    def _allocate(self, size: int) -> Array:
        if self.end + size > min(memory_limit(), _SLOT_BYTES // 2):
            raise too_large(size)
        block = self._slot.window.array(self.end, size)
        self._blocks.append((block, self.end))
        self.end = round_up(self.end + size, mmap.PAGESIZE)
        return block

    def _place(self, data: Array) -> Span:
        """Where `data` lies in the slot. It is copied there if it was made elsewhere."""
        address = data.ctypes.data
        for block, offset in self._blocks:
            if 0 <= (within := address - block.ctypes.data) < len(block):
                return Span(offset + within, len(data))
        offset = self.end
        self._allocate(len(data))[:] = data
        return Span(offset, len(data))
