"""A slot: the shared memory in which a worker process makes one batch.

The training process writes a request into a slot. A worker reads it, renders the batch's arrays
into the same slot, and writes a reply that says where they lie. Large arrays are never copied.
"""

import math
import mmap
import pickle
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from densefeed.loading.cores import memory_limit
from densefeed.loading.rows import SMALL_BYTES, Memory, too_large
from densefeed.loading.shared_memory import SharedFile, Window, round_up
from densefeed.samples import Array

_SLOT_BYTES = 1 << 38
_HEADER_BYTES = mmap.PAGESIZE
_ALIGNMENT = 64

Places: TypeAlias = dict[str, tuple[int, tuple[int, ...], str]]
"""For each array of a batch, its offset in the slot, its shape and its dtype."""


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
        self._header = self.window.array(0, [1])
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
        self.window.array(offset, [len(data)]).data[:] = data
        return Span(offset, len(data))

    def read(self, span: Span) -> Any:
        return pickle.loads(self.window.array(span.offset, [span.size]).data)

    def unpack(self, others: dict[str, Any], places: Places, copy: bool) -> dict[str, Any]:
        """The batch that `SlotMemory.pack` described. Unless copied, its arrays stay here."""
        self._lent = []
        for key, (offset, shape, dtype) in places.items():
            array = self.window.array(offset, shape, dtype)
            # Users keep small values such as positions, which must not hold the whole slot.
            if copy or array.nbytes < SMALL_BYTES:
                array = array.copy()
            else:
                self._lent.append((weakref.ref(array), Span(offset, array.nbytes)))
            others[key] = array
        return others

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
        self._blocks: list[tuple[Array, int, int]] = []  # each with its address and its offset

    def empty(self, shape: Sequence[int], dtype: DTypeLike) -> Array:
        return self._allocate(shape, dtype)

    def pack(self, batch: dict[str, Any]) -> tuple[dict[str, Any], Places]:
        """The batch with None in place of each array, and where the arrays lie in the slot."""
        others, places = dict(batch), {}
        for key, value in batch.items():
            if isinstance(value, np.ndarray):
                others[key], places[key] = None, (self._place(value), value.shape, value.dtype.str)
        return others, places

    def _allocate(self, shape: Sequence[int], dtype: DTypeLike) -> Array:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if self.end + size > min(memory_limit(), _SLOT_BYTES // 2):
            raise too_large(size)
        offset = round_up(self.end, _ALIGNMENT if size < SMALL_BYTES else mmap.PAGESIZE)
        array, self.end = self._slot.window.array(offset, shape, dtype), offset + size
        self._blocks.append((array, array.ctypes.data, offset))
        return array

    def _place(self, array: Array) -> int:
        """The offset of `array` in the slot. It is copied there if it was made elsewhere."""
        if array.flags.c_contiguous:
            address = array.ctypes.data
            for block, start, offset in self._blocks:
                if start <= address < start + block.nbytes:
                    return offset + address - start
        self._allocate(array.shape, array.dtype)[...] = array
        return self._blocks[-1][2]
