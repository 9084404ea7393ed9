"""The object database on disk: built from the training split on first use, then mapped.

Its folder holds `points.bin` (little-endian float32 [P,C]) and `objects.npy` (float64 [K,10]: the
box, its class, its difficulty and its number of points). Where boxes have velocities, it also holds
`velocities.npy` (float64 [K,2]).
"""

import functools
from pathlib import Path
from typing import Any

import numpy as np

from densefeed.errors import DataError
from densefeed.loading.cache import Cache
from densefeed.loading.derived import derive, file_stamps
from densefeed.loading.pipeline import Source
from densefeed.loading.workers import map_records
from densefeed.samples import Record, read_only
from densefeed.transforms.lidar.boxes import find_owners
from densefeed.transforms.lidar.scene import ObjectDatabase

FORMAT_VERSION = 1


class StoredObjects:
    """One training split's objects. Each process maps the same file, so they share its pages."""

    def __init__(self, source: Source, settings: object, features: int, cache: Path) -> None:
        """`settings` is whatever else decides what the source reads, with a telling repr."""
        self.index, self._features = source.index, features
        inputs = (FORMAT_VERSION, settings, file_stamps(source.index))
        self._folder = derive(cache, "objects", inputs, functools.partial(_build, source))

    @functools.cached_property
    def database(self) -> ObjectDatabase:
        try:
            table = np.load(self._folder / "objects.npy", allow_pickle=False)
            counts = table[:, 9].astype(np.int64)
            shape = (int(counts.sum()), self._features)
            path = self._folder / "points.bin"
            points = np.memmap(path, "<f4", "r", shape=shape) if shape[0] else np.empty(shape)
            path = self._folder / "velocities.npy"
            velocities = np.load(path, allow_pickle=False) if path.exists() else None
            whole = bool((counts >= 0).all())
        except (OSError, ValueError, EOFError, IndexError):
            whole = False
        if not whole:
            raise DataError(f"{self._folder} is damaged. Delete it, and it will be built again.")
        ends = counts.cumsum()
        return ObjectDatabase(
            read_only(points, np.float32),
            np.stack([ends - counts, ends], 1),
            table[:, :7].copy(),
            table[:, 7].astype(np.int64),
            table[:, 8].astype(np.int64),
            velocities,
        )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "database"}


def _read(source: Source, record: Record) -> Any:
    with source.naming(record.id):
        return source.read(record, Cache())


def _build(source: Source, folder: Path) -> None:
    rows, velocities = [], []
    with open(folder / "points.bin", "wb") as file:
        for sample in map_records(_read, [source], 1):
            if sample.boxes is None or sample.classes is None:
                continue
            for b in np.flatnonzero(sample.classes):
                held = sample.points[find_owners(sample.points, sample.boxes[[b]]) == 0]
                held = held[np.isfinite(held).all(1)]
                file.write(held.astype("<f4").tobytes())
                difficulty = 0 if sample.difficulty is None else sample.difficulty[b]
                rows.append([*sample.boxes[b], sample.classes[b], difficulty, len(held)])
                if sample.velocities is not None:
                    velocities.append(sample.velocities[b])
    np.save(folder / "objects.npy", np.array(rows, np.float64).reshape(-1, 10))
    if velocities:
        np.save(folder / "velocities.npy", np.array(velocities, np.float64))
