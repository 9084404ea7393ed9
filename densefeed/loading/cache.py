"""The base classes of the caches, which keep one decoded, unaugmented array for each file."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol

import numpy as np

from densefeed.errors import ConfigError, DataError, warn
from densefeed.formats.decoders import cache_name
from densefeed.samples import Array, read_only
from densefeed.storage.store import Stamp, Store


class Frames(Protocol):
    """A file of numbered arrays that are decoded in runs, as a video's frames between keyframes.

    Attributes:
        key: The decoder's name in cache keys.
    """

    key: str

    def frame(self, number: int) -> Array: ...

    def run(self, number: int) -> range:
        """The numbers of the frames in the same run."""


class Cache:
    """Keeps nothing: every fetch decodes. Subclasses say where arrays are kept."""

    def fetch(
        self, store: Store, path: str, decode: Callable[..., Array], *arguments: Any
    ) -> Array:
        """`decode(data, name, *arguments)` of a file, as a read-only, C-contiguous array.

        `decode` is a named function, and each argument's repr must show what affects the result.
        """
        data = store.read(path, 0, getattr(decode, "bytes_needed", None))
        try:
            array = np.asarray(decode(data, store.name(path), *arguments))
            return read_only(array if array.flags.aligned else array.copy())
        except Exception as error:
            if hasattr(decode, "key") or isinstance(error, ConfigError | DataError):
                raise
            cause = f"stops {decode.__name__} with {type(error).__name__}: {error}"
            raise DataError(
                f"{store.name(path)} {cause}. Correct the file or the decoder."
            ) from error

    def fetch_frame(self, store: Store, path: str, frames: Frames, number: int) -> Array:
        """One of the `frames` of the file at `path`, as a read-only, C-contiguous array."""
        return read_only(frames.frame(number))


class StoringCache(Cache):
    """Keeps arrays until it has reached `max_bytes`, and then stores no more."""

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.admitting = True
        self._lock = threading.Lock()

    def fetch(
        self, store: Store, path: str, decode: Callable[..., Array], *arguments: Any
    ) -> Array:
        # Taken before reading, so that a file which changes meanwhile is decoded again next time.
        if (stamp := store.stamp(path)) is None:  # reading it will raise a clear error
            return super().fetch(store, path, decode, *arguments)
        key = f"{store.name(path)}\0{cache_name(decode, path)}{arguments!r}"
        array = self._get(key, stamp)
        if array is None:
            array = super().fetch(store, path, decode, *arguments)
            if self.admitting:
                self._put(key, stamp, array)
        return array

    def fetch_frame(self, store: Store, path: str, frames: Frames, number: int) -> Array:
        """A cache miss stores every frame of the same run, so that each run is decoded once."""
        if (stamp := store.stamp(path)) is None:
            return super().fetch_frame(store, path, frames, number)
        prefix = f"{store.name(path)}\0{frames.key}"
        array = self._get(f"{prefix}{number}", stamp)
        if array is None and self.admitting:
            run = frames.run(number)
            with self._one_at_a_time(f"{prefix}{run.start}"):
                for each in run:  # another worker may have stored them meanwhile
                    if self.admitting and self._get(f"{prefix}{each}", stamp) is None:
                        self._put(f"{prefix}{each}", stamp, read_only(frames.frame(each)))
            array = self._get(f"{prefix}{number}", stamp)
        return super().fetch_frame(store, path, frames, number) if array is None else array

    def _one_at_a_time(self, key: str) -> AbstractContextManager[object]:
        """A lock that keeps workers from decoding the same frames. It only saves time."""
        return nullcontext()

    def _get(self, key: str, stamp: Stamp) -> Array | None:
        raise NotImplementedError

    def _put(self, key: str, stamp: Stamp, array: Array) -> None:
        raise NotImplementedError

    def _stop_admitting(self, reason: str) -> None:
        with self._lock:
            first, self.admitting = self.admitting, False
        if first:
            warn(f"{reason} Samples that are not cached yet are read from their files.")

    def _cap_reached(self) -> None:
        cap = f"{self.max_bytes / 1e9:g} GB"
        self._stop_admitting(f"The cache has reached its cap of {cap} (cache.max_gb).")

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_lock"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())
