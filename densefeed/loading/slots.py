"""A slot: the shared memory in which a worker process makes one batch.

The training process writes a request into a slot. A worker reads it, renders the batch's arrays
into the same slot, and writes a reply that says where they lie. Large arrays are never copied.
"""

import math
import mmap
import pickle
import weakref
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from densefeed.loading.cores import memory_limit
from densefeed.loading.rows import SMALL_BYTES, Memory, too_large
from densefeed.loading.shared_memory import SharedFile, Window, round_up
from densefeed.samples import Array

_SLOT_BYTES = 1 << 38
_HEADER_BYTES = mmap.PAGESIZE

Places: TypeAlias = list[tuple[str, tuple[int, ...], str, int | bytearray]]
"""Each array of a batch: its key, shape and dtype, and its offset in the slot or else its bytes."""

Span: TypeAlias = tuple[int, int]
"""The start and stop of a range of bytes in a slot."""


class Slot:
    """One process's view of a slot.

    Attributes:
        size: In the training process, how many of its bytes may be taking memory.
    """

    def __init__(self, file: SharedFile, number: int) -> None:
        self.number, self.size = number, 0
        self.window = Window(file, number * _SLOT_BYTES)
        self._header = self.window.reaching(_HEADER_BYTES)
        self._lent: list[tuple[weakref.ref[Array], int]] = []  # each with its offset

    @property
    def cancelled(self) -> bool:
        """Whether nobody wants the batch any more, so that a worker may skip it."""
        return bool(self._header[0])

    @cancelled.setter
    def cancelled(self, value: bool) -> None:
        self._header[0] = value

    def write(self, message: Any, start: int = _HEADER_BYTES) -> Span:
        data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        stop = start + len(data)
        self.window.reaching(stop)[start:stop] = data
        return start, stop

    def read(self, start: int, stop: int) -> Any:
        return pickle.loads(self.window.reaching(stop)[start:stop])

    def unpack(self, others: dict[str, Any], places: Places, copy: bool) -> dict[str, Any]:
        """Rebuild the batch that `SlotMemory.pack` described.

        Its large arrays refer to this slot's memory, unless `copy` is true.
        """
        self._lent, mapping = [], self.window.reaching(self.size)
        for key, shape, dtype, place in places:
            if not isinstance(place, int):
                others[key] = np.ndarray(shape, dtype, place)
            elif copy:
                others[key] = np.ndarray(shape, dtype, mapping, place).copy()
            else:
                others[key] = np.ndarray(shape, dtype, mapping, place)
                self._lent.append((weakref.ref(others[key]), place))
        return others

    def is_held(self) -> bool:
        """Whether anything still refers to an array of the last batch, or to a view of one."""
        while self._lent and self._lent[-1][0]() is None:
            self._lent.pop()
        return bool(self._lent)

    def shrink(self, size: int) -> None:
        """Free the memory beyond `size` bytes, which no array may be using."""
        self.window.free(max(size, _HEADER_BYTES), round_up(self.size, mmap.PAGESIZE))
        self.size = size

    def free_all_but_held(self) -> None:
        """Free the memory around the arrays that the user still holds."""
        start = _HEADER_BYTES
        held = [(offset, array) for ref, offset in self._lent if (array := ref()) is not None]
        for offset, size in sorted((offset, array.nbytes) for offset, array in held):
            self.window.free(start, offset)
            start = max(start, offset + size)
        self.shrink(start)


class SlotMemory(Memory):
    """Hands out the arrays of one batch from a slot, one after another."""

    def __init__(self, slot: Slot) -> None:
        super().__init__()
        self._slot, self.end = slot, _HEADER_BYTES
        self._blocks: list[tuple[Array, int]] = []  # each with its offset

    def empty(self, shape: Sequence[int], dtype: DTypeLike) -> Array:
        if math.prod(shape) * np.dtype(dtype).itemsize < SMALL_BYTES:
            return np.empty(shape, dtype)
        return self._allocate(shape, dtype)

    def pack(self, batch: dict[str, Any]) -> tuple[dict[str, Any], Places]:
        """The batch with None in place of each array, and where the arrays lie in the slot."""
        others, places = dict(batch), Places()
        for key, value in batch.items():
            if isinstance(value, np.ndarray):
                # Small arrays are copied. Users often keep them, which would tie up the whole slot.
                small = value.nbytes < SMALL_BYTES
                place = bytearray(value.tobytes()) if small else self._place(value)
                places.append((key, value.shape, value.dtype.str, place))
                others[key] = None
        return others, places

    def _allocate(self, shape: Sequence[int], dtype: DTypeLike) -> Array:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if self.end + size > min(memory_limit(), _SLOT_BYTES // 2):
            raise too_large(size)
        offset = round_up(self.end, mmap.PAGESIZE)
        array, self.end = self._slot.window.array(offset, shape, dtype), offset + size
        self._slot.window.populate(self.end)
        self._blocks.append((array, offset))
        return array

    def _place(self, array: Array) -> int:
        """The offset of `array` in the slot. It is copied there if it was made elsewhere."""
        if array.flags.c_contiguous:
            for block, offset in self._blocks:
                if array is block or (array.base is block and array.nbytes == block.nbytes):
                    return offset
                if array.base is block:
                    return offset + int(array.ctypes.data - block.ctypes.data)
        self._allocate(array.shape, array.dtype)[...] = array
        return self._blocks[-1][1]
