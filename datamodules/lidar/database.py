"""The object database on disk. It is built from the training split, and then memory-mapped.

Its folder holds `points.bin` (little-endian float32 [P,C]) and `objects.npy` (float64 [K,10]: the
box, its class, its difficulty and its number of points). Where boxes have velocities, it also holds
`velocities.npy` (float64 [K,2]).
"""

import functools
import itertools
import math
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from densefeed.datamodules.rendezvous import finishing_together, rank_and_world_size
from densefeed.datamodules.statistics import source_versions
from densefeed.errors import DataError
from densefeed.loading.cache import Cache
from densefeed.loading.pipeline import Source
from densefeed.loading.workers import map_records
from densefeed.samples import Array, Record, read_only
from densefeed.storage.derived import derive_in_parts, map_array
from densefeed.transforms.lidar.boxes import find_owners
from densefeed.transforms.lidar.scene import ObjectDatabase

FORMAT_VERSION = 1

_RECORDS_IN_A_PART = 128


class StoredObjects:
    """One training split's objects. Each process maps the same file, so they share its pages."""

    def __init__(
        self, source: Source, settings: object, features: int, cache: Path, threads: int
    ) -> None:
        """Build the database, or find it in `cache`. Ranks and jobs with one cache share the work.

        `settings` is everything else that affects the objects. Its repr is part of the cache key.
        """
        self.index, self._features = source.index, features
        count = math.ceil(len(source.index) / _RECORDS_IN_A_PART)
        # Each rank starts at another part, so that they share the work even without file locks.
        rank, world_size = rank_and_world_size()
        first = count * rank // world_size
        numbers = [*range(first, count), *range(first)]
        build_part = functools.partial(_build_part, source, threads)
        with finishing_together(f"objects-{source.index.digest()}"):
            inputs = (FORMAT_VERSION, settings, source_versions([source]))
            self._folder = derive_in_parts(cache, "objects", inputs, numbers, build_part, _join)

    @functools.cached_property
    def database(self) -> ObjectDatabase:
        try:
            rows = np.load(self._folder / "objects.npy", allow_pickle=False)
            counts = rows[:, 9].astype(np.int64)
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
            rows[:, :7].copy(),
            rows[:, 7].astype(np.int64),
            rows[:, 8].astype(np.int64),
            velocities,
        )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "database"}


class _Object(NamedTuple):
    """`row` is its row of `objects.npy`, and `points` its bytes of `points.bin`."""

    row: list[float]
    points: bytes
    velocity: Array | None


def _objects_in(source: Source, record: Record) -> list[_Object]:
    with source.naming(record.id):
        sample = source.read(record, Cache())
    if sample.boxes is None or sample.classes is None:
        return []
    objects = []
    for b in np.flatnonzero(sample.classes):
        held = sample.points[find_owners(sample.points, sample.boxes[[b]]) == 0]
        held = held[np.isfinite(held).all(1)]
        difficulty = 0 if sample.difficulty is None else sample.difficulty[b]
        row = [*sample.boxes[b], sample.classes[b], difficulty, len(held)]
        velocity = None if sample.velocities is None else sample.velocities[b]
        objects.append(_Object(row, held.astype("<f4").tobytes(), velocity))
    return objects


def _build_part(source: Source, threads: int, number: int, folder: Path) -> None:
    start = number * _RECORDS_IN_A_PART
    positions = np.arange(start, min(start + _RECORDS_IN_A_PART, len(source.index)))
    part = replace(source, index=source.index.select(positions))
    objects = list(itertools.chain.from_iterable(map_records(_objects_in, [part], threads)))
    velocities = [each.velocity for each in objects if each.velocity is not None]
    (folder / "points.bin").write_bytes(b"".join(each.points for each in objects))
    rows = [each.row for each in objects]
    np.save(folder / "objects.npy", np.array(rows, np.float64).reshape(-1, 10))
    np.save(folder / "velocities.npy", np.array(velocities, np.float64).reshape(-1, 2))


def _join(parts: list[Path], folder: Path) -> None:
    rows, velocities = [np.empty((0, 10))], [np.empty((0, 2))]
    with open(folder / "points.bin", "wb") as file:
        for part in parts:
            file.write((part / "points.bin").read_bytes())
            rows.append(map_array(part, "objects").copy())  # A memory map keeps its file open.
            velocities.append(map_array(part, "velocities").copy())
    np.save(folder / "objects.npy", np.concatenate(rows))
    if any(map(len, velocities)):
        np.save(folder / "velocities.npy", np.concatenate(velocities))
