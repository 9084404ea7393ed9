"""A batch under construction: the memory that it lives in, and each sample's row of it."""

import math
import threading
import weakref
from collections import deque
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np
import torch
from numpy.typing import DTypeLike

from densefeed.errors import ConfigError
from densefeed.samples import Array, Record

Fill: TypeAlias = float | Literal["edge"]

SMALL_BYTES = 1 << 16  # malloc reuses the memory of smaller arrays by itself
_SPARE_BLOCKS = 24


class Memory:
    """Allocates arrays, and reuses an array's memory once nothing refers to the array any more.

    Page faults in new memory take about as long as rendering a sample into it.
    """

    def __init__(self, pinned: bool = False) -> None:
        self.pinned = pinned
        self._spare: deque[Array] = deque(maxlen=_SPARE_BLOCKS)
        self._leases: dict[int, weakref.ref[Array]] = {}

    def empty(self, shape: Sequence[int], dtype: DTypeLike) -> Array:
        if self.pinned:  # torch recycles pinned blocks, and waits for copies still in flight
            like = torch.from_numpy(np.empty(0, dtype))
            return torch.empty(tuple(shape), dtype=like.dtype, pin_memory=True).numpy()
        count = math.prod(shape)
        size = count * np.dtype(dtype).itemsize
        if size < SMALL_BYTES:
            return np.empty(shape, dtype)
        block = self._take(size)
        # NumPy makes a view refer to the memory's owner. With a memoryview in between, views and
        # tensors refer to `lease` and not to `block`, so `lease` lives as long as any of them.
        lease = np.frombuffer(block.data, dtype, count)
        leases, spare = self._leases, self._spare

        def give_back(_: object) -> None:  # `weakref.finalize` takes several times as long
            del leases[id(block)]
            spare.append(block)

        leases[id(block)] = weakref.ref(lease, give_back)
        return lease.reshape(shape)

    def tensor(self, array: Array) -> torch.Tensor:
        if not self.pinned:
            return torch.from_numpy(array)
        # torch must not reuse a pinned block during a copy to the device. It notices that copy only
        # if the tensor uses the block's own storage.
        owner: Any = array
        while isinstance(owner, np.ndarray):
            owner = owner.base
        plain = torch.from_numpy(array)
        if not (isinstance(owner, torch.Tensor) and owner.is_pinned() and array.size):
            return plain.pin_memory()
        storage = owner.untyped_storage()
        start = (plain.data_ptr() - storage.data_ptr()) // array.itemsize
        return plain.new_empty(0).set_(storage, start, plain.shape, plain.stride())

    def __reduce__(self) -> tuple[Any, ...]:
        return Memory, (self.pinned,)

    def _take(self, size: int) -> Array:
        # No lock: a block comes back from a finaliser, which may interrupt this very method.
        for _ in range(len(self._spare)):
            try:
                block = self._spare.pop()
            except IndexError:
                break
            if size <= len(block) <= 1.5 * size:
                return block
            self._spare.appendleft(block)
        try:
            return np.empty(size + size // 8, np.uint8)
        except MemoryError:
            raise too_large(size) from None


def too_large(size: int) -> ConfigError:
    return ConfigError(
        f"A batch needs an array of {size / 1e9:,.1f} GB, more than there is memory for."
        " Lower batch_size, or the samples' size."
    )


class Rows:
    """The rows of one batch, which several threads fill at once."""

    def __init__(self, count: int, memory: Memory) -> None:
        self.memory = memory
        self._rows = [Row(self, index) for index in range(count)]
        self._shared: dict[str, Array] = {}
        self._fills: dict[str, Fill] = {}
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> "Row":
        return self._rows[index]

    def parts(self) -> list[Any]:
        """Each row's `part`, in order."""
        return [row.part for row in self._rows]

    def stack(self) -> dict[str, Array]:
        """Every key as [B,...]. Unequal rows are padded at the end of each axis."""
        return {key: self._stack(key) for key in self._rows[0].arrays}

    def _claim(
        self, index: int, key: str, shape: Sequence[int], dtype: DTypeLike, fill: Fill
    ) -> Array:
        # The first row to ask sets the shape. Rows that agree with it need no copy later.
        with self._lock:
            shared = self._shared.get(key)
            if shared is None:
                shared = self._shared[key] = self.memory.empty((len(self), *shape), dtype)
                self._fills[key] = fill
        return shared[index, ...] if shared.shape[1:] == tuple(shape) else np.empty(shape, dtype)

    def _stack(self, key: str) -> Array:
        shared, fill = self._shared[key], self._fills[key]
        arrays = [row.arrays[key] for row in self._rows]
        if all(array.shape == shared.shape[1:] for array in arrays):
            return shared
        shape = tuple(map(max, zip(*(array.shape for array in arrays), strict=True)))
        stacked = self.memory.empty((len(self), *shape), shared.dtype)
        for target, array in zip(stacked, arrays, strict=True):
            filled = [slice(length) for length in array.shape]
            target[tuple(filled)] = array
            for axis, length in enumerate(array.shape):
                filled[axis] = slice(None)
                slab = np.moveaxis(target[tuple(filled)], axis, 0)
                slab[length:] = slab[length - 1] if fill == "edge" else fill
        return stacked


class Row:
    """One sample's place in a batch.

    Attributes:
        part: Whatever `render` wants to hand to `collate`, such as arrays to concatenate.
        record: The record that the row shows.
    """

    record: Record

    def __init__(self, rows: Rows, index: int) -> None:
        # The reference is weak, so that a batch's memory is freed without the garbage collector.
        self._rows, self._index = weakref.proxy(rows), index
        self.arrays: dict[str, Array] = {}
        self.part: Any = None

    def array(self, key: str, shape: Sequence[int], dtype: DTypeLike, fill: Fill = 0) -> Array:
        """Uninitialised memory for `key`, to be written in full. `fill` pads it to the batch."""
        array = self.arrays[key] = self._rows._claim(self._index, key, shape, dtype, fill)
        return array  # type: ignore[no-any-return]

    def put(self, key: str, value: Any, dtype: DTypeLike, fill: Fill = 0) -> None:
        value = np.asarray(value, dtype)
        self.array(key, value.shape, dtype, fill)[...] = value
