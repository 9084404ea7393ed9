"""Sums over a training set, computed once and kept in the cache folder."""

import dataclasses
import json
import posixpath
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from densefeed.catalog.tiles import Tile, TileStore, uncut
from densefeed.datamodules.base import DataModule
from densefeed.fingerprint import fingerprint
from densefeed.formats.decoders import cache_name
from densefeed.loading.cache import Cache
from densefeed.loading.index import file_stamps
from densefeed.loading.pipeline import Source
from densefeed.loading.workers import map_records
from densefeed.samples import Array, Record, SegmentationSample, read_only
from densefeed.storage.derived import cache_folder, derive
from densefeed.storage.folder import read_file
from densefeed.storage.writing import write_bytes


def training_sum(
    dm: DataModule, name: str, measure: Callable[[Any], Array], inputs: Any = ()
) -> Array:
    """The sum of the arrays that `measure` gives for each unaugmented training sample.

    `inputs` is all that the result depends on besides the files. A pixel that several tiles cover
    counts once.
    """
    sources, loaders = dm.catalog.training_sources(), dm.loaders
    if any(isinstance(source.index.store, TileStore) for source in sources):
        name += "-of-tiles"

    def total() -> Array:
        workers = loaders.workers().count
        return np.asarray(sum(measurements(sources, measure, loaders.cache, workers, trim=True)))

    return cached_array(cache_folder(dm.cache_dir), name, sources, inputs, total)


def measurements(
    sources: list[Source],
    measure: Callable[[Any], Array],
    cache: Cache,
    workers: int,
    trim: bool = False,
) -> Iterator[Array]:
    """What `measure` gives for each unaugmented sample. With `trim`, tiles lose their overlaps."""

    def measure_record(source: Source, record: Record) -> Array:
        with source.naming(record.id):
            sample = source.read(record, cache)
            _, tile = uncut(source.index, record)
            return measure(_trimmed(sample, tile) if trim and tile else sample)

    return map_records(measure_record, sources, workers)


def _trimmed(sample: SegmentationSample, tile: Tile) -> SegmentationSample:
    """A tile's image and label, cut in the middle of each overlap with a neighbour."""

    def cut(values: Array) -> Array:
        return read_only(values[tile.rows.scored, tile.columns.scored].copy())

    maps: dict[str, Any] = {name: cut(values) for name, (values, _) in sample.maps().items()}
    return dataclasses.replace(sample, frames=(cut(sample.frames[0]),), **maps)


def cached_array(
    cache: Path, name: str, sources: list[Source], inputs: Any, compute: Callable[[], Array]
) -> Array:
    """The array from `compute`, cached until the sources' files or `inputs` change."""

    def build(folder: Path) -> None:
        write_bytes(folder / "sum.json", json.dumps(compute().tolist()).encode())

    folder = derive(cache, name, (source_versions(sources), inputs), build)
    values = np.array(json.loads(read_file(folder / "sum.json")))
    return values if values.size else values.astype(np.int64)


def source_versions(sources: list[Source]) -> list[str]:
    """A cache key that changes with the sources' files, and with the code that reads them."""
    versions = [file_stamps(source.index) for source in sources]
    for source in sources:
        for part in (source.pipeline, getattr(source.pipeline, "reader", None)):
            if part is not None and not type(part).__module__.startswith("densefeed."):
                versions.append(fingerprint(type(part)))
    return versions + _unusual_decoders(sources)


def _unusual_decoders(sources: list[Source]) -> list[str]:
    """The names of the user's decoders, and of ours that were corrected for these file types.

    `cache_name` marks a corrected decoder with a "#".
    """
    names = set()
    for source in sources:
        roles = source.pipeline.roles
        files = (pair for record in source.index for pair in record.files.items())
        kinds = {(role, posixpath.splitext(path)[1]) for role, path in files if role in roles}
        for role, suffix in kinds:
            decode = roles[role].decode
            names.add(cache_name(decode, suffix) if hasattr(decode, "key") else repr(roles[role]))
    return sorted(name for name in names if "#" in name or not name.startswith("densefeed."))
