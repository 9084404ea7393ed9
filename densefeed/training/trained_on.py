"""Records the samples that a checkpoint was trained on, so that they are never used to score it."""

import dataclasses
import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch

from densefeed.catalog.tiles import Tile, uncut
from densefeed.datamodules import DataModule
from densefeed.errors import ConfigError, DataError, counted
from densefeed.loading.index import Index
from densefeed.loading.pipeline import Source
from densefeed.samples import Array, Record
from densefeed.storage.derived import cache_folder
from densefeed.storage.store import Store
from densefeed.study.digests import File, FileDigests

_CHECKED_FILES = 8

TrainingSet = dict[str, Any]
"""One dataset's training samples, as a checkpoint stores them.

keys: int64 [N], hashes of the samples' names. A tile has the hash of its raster.
digests: Hashes of a few files by path, which tell two datasets with equal names apart.
contents: int64 [M], hashes of each sample's first file, both alone and with its path.
windows: int64 [K,5], only for tiles. A row has the hash of a raster's name or of its file alone,
    and then the top, bottom, left and right of a tile.
"""


class Overlap(NamedTuple):
    """The number of overlapping samples, and a phrase to follow the checkpoint's path."""

    samples: int
    description: str


class _TrainedArea:
    """The trained part of each image. `kind` is "keys" or "contents", whose hashes name images."""

    def __init__(self, training: TrainingSet, kind: str) -> None:
        self.hashes: set[int] = set(training[kind].tolist()) if kind in training else set()
        windows = defaultdict(list)
        if "windows" in training:
            for key, *window in training["windows"].tolist():
                windows[key].append(window)
        self._windows: dict[int, Array] = {key: np.array(each).T for key, each in windows.items()}

    def touches(self, key: int, tile: Tile | None) -> bool:
        """Whether training saw a pixel of `tile`, or of the whole image if that is None."""
        if tile is None or key not in self._windows:
            return key in self.hashes
        top, bottom, left, right = self._windows[key]
        down = (top < tile.rows.stop) & (tile.rows.start < bottom)
        across = (left < tile.columns.stop) & (tile.columns.start < right)
        return bool((down & across).any())


def training_sets(
    dm: DataModule, sources: Iterable[Source], earlier: Iterable[TrainingSet]
) -> list[TrainingSet]:
    """The `earlier` sets, which the initial weights were trained on, and the labelled sources."""
    sets = list(earlier)
    for index in (source.records for source in sources if source.labelled):
        samples = [uncut(index, record) for record in index]
        named = [(key, tile) for record, tile in samples for key in _keys(record)]
        keys = torch.tensor([key for key, _ in named]).unique()
        rows = np.linspace(0, len(index) - 1, _CHECKED_FILES).astype(int).tolist()
        paths = dict.fromkeys(_paths(samples[row][0])[0] for row in rows)
        digests = {path: _digest(index.store, path) for path in paths}
        windows = _windows(named)
        alike = (s for s in sets if s["digests"] == digests and s["keys"].equal(keys))
        if any(_has_windows(each, windows) for each in alike):
            continue
        files = _contents(dm, index).values()
        hashes = [each for file in files for each in (file.alone, file.with_path)]
        contents = torch.tensor(hashes, dtype=torch.int64).unique()
        sets.append({"keys": keys, "digests": digests, "contents": contents})
        if windows:
            windows |= _windows((file.alone, file.tile) for file in files)
            sets[-1]["windows"] = torch.tensor(sorted(windows))
    return sets


def _windows(tiles: Iterable[tuple[int, Tile | None]]) -> set[tuple[int, ...]]:
    return {(key, *tile.rows[:2], *tile.columns[:2]) for key, tile in tiles if tile}


def _has_windows(training: TrainingSet, windows: set[tuple[int, ...]]) -> bool:
    """Whether the set covers all these windows. An empty `windows` means whole images."""
    if "windows" not in training:
        return True
    return bool(windows) and windows <= set(map(tuple, training["windows"].tolist()))


def overlap(dm: DataModule, sets: Sequence[TrainingSet]) -> Overlap | None:
    """The samples to score that are in `sets`, or that have a copy or a scene in them."""
    sources = dm.catalog.sources(dm.splits[-1])
    if found := _in_sets(sources, sets) or _renamed_copies(dm, sets):
        total = counted(sum(len(source.records) for source in sources), f"{_scored(dm)} sample")
        which = f"{len(found):,} of the {total}"
    elif found := _in_sets(_left_out_of_training(dm), sets):
        which = f"{counted(len(found), 'sample')} with a copy or a scene in the validation data"
    else:
        return None
    return Overlap(len(found), f"was trained on {which}, such as {min(found)}")


def overlap_by_state(dm: DataModule, state: Mapping[str, Any]) -> Overlap | None:
    """`overlap` for an older checkpoint, which has only each training set's size and digest.

    A set's samples are known if the current settings give the same set. Any other set may overlap
    with the validation data, unless it is larger than the whole dataset that validation uses.
    """
    same = sources_in_state(dm, state)
    if found := overlap(dm, training_sets(dm, same, ())):
        return found
    datasets = dm.catalog.provider(dm.splits[-1]).datasets().values()
    largest = max(len(dataset.listing.division.index) for dataset in datasets)
    known = {source.index.digest() for source in same}
    for digest, count in _sizes_in_state(state).items():
        if digest not in known and count <= largest:
            return Overlap(
                min(count, sum(len(source.index) for source in dm.catalog.sources(dm.splits[-1]))),
                f"may have been trained on {_scored(dm)} samples: its {count:,} training samples"
                " are different from the current training set",
            )
    return None


def sources_in_state(dm: DataModule, state: Mapping[str, Any]) -> list[Source]:
    """The current training sources whose digests are in a checkpoint's data state."""
    with suppress(ConfigError, DataError):  # a download may have only its validation part
        digests = _sizes_in_state(state)
        return [s for s in dm.catalog.training_sources() if s.index.digest() in digests]
    return []


def _scored(dm: DataModule) -> str:
    return "test" if dm.splits == ("test",) else "validation"


def _sizes_in_state(state: Mapping[str, Any]) -> dict[str, int]:
    return {digest: int(n) for n, digest in re.findall(r"(\d+) samples (\w+)", state["data"])}


def _left_out_of_training(dm: DataModule) -> list[Source]:
    """The training samples that the current settings drop, since they overlap with validation."""
    if "train" not in dm.splits:
        return []
    kept = {s.label(name) for s in dm.catalog.sources("train") for name in s.records.ids()}
    left_out = []
    for source in dm.catalog.listed("train"):
        dropped = np.array([source.label(name) not in kept for name in source.index.ids()], bool)
        left_out.append(dataclasses.replace(source, index=source.index.select(dropped)))
    return left_out


def _in_sets(sources: Sequence[Source], sets: Sequence[TrainingSet]) -> set[str]:
    """The ids of the samples of `sources` that are in one of the `sets`."""
    found = set[str]()
    for each in sets:
        area = _TrainedArea(each, "keys")
        for source in sources:
            index, named = source.records, []
            for record in index:
                whole, tile = uncut(index, record)
                if any(area.touches(key, tile) for key in _keys(whole)):
                    named.append(record.id)
            if named and not _is_other_data(source.index.store, each["digests"]):
                found.update(map(source.label, named))
    return found


def _renamed_copies(dm: DataModule, sets: Sequence[TrainingSet]) -> set[str]:
    """The ids of the samples to score whose first file was trained on under another path.

    A file under the same path is left to `_in_sets`. A benchmark is scored as it was published,
    even if its splits have a picture in common.
    """
    split = dm.splits[-1]
    if all(d.listing.is_benchmark for d in dm.catalog.provider(split).datasets().values()):
        return set()
    areas = [_TrainedArea(each, "contents") for each in sets]
    found = set[str]()
    for source in dm.catalog.sources(split):
        for name, file in _contents(dm, source.records).items():
            renamed = not any(file.with_path in area.hashes for area in areas)
            if renamed and any(area.touches(file.alone, file.tile) for area in areas):
                found.add(source.label(name))
    return found


class _Contents(NamedTuple):
    """Two hashes of a sample's first file: of its bytes alone, and of its bytes with its path."""

    alone: int
    with_path: int
    tile: Tile | None


def _contents(dm: DataModule, index: Index) -> dict[str, _Contents]:
    """The contents of each id whose first file can be read."""
    samples = {record.id: uncut(index, record) for record in index}
    files = {name: File(index.store, _paths(whole)[0]) for name, (whole, _) in samples.items()}
    digests = FileDigests(cache_folder(dm.cache_dir)).each(files.values())
    contents = {}
    for name, file in files.items():
        if file in digests:
            text = digests[file].hex()
            contents[name] = _Contents(_hash(text), _hash(f"{text}\0{file.path}"), samples[name][1])
    return contents


def _paths(record: Record) -> list[str]:
    """A sample's first file, and its flow file, which Sintel's two passes share."""
    files = enumerate(record.files.items())
    return [path for position, (role, path) in files if position == 0 or role == "flow"]


def _keys(record: Record) -> list[int]:
    name = "/".join(record.id.split("/")[-2:])  # leaves out Sintel's pass
    return [_hash(f"{name}\0{path}") for path in _paths(record)]


def _hash(text: str) -> int:
    digest = hashlib.blake2b(text.lower().encode(errors="replace"), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


def _digest(store: Store, path: str) -> str | None:
    """A hash of the file's first megabyte. Checkpoints store it, so it must not change."""
    with suppress(DataError, OSError):
        return hashlib.blake2b(store.read(path, 0, 1 << 20), digest_size=8).hexdigest()
    return None


def _is_other_data(store: Store, digests: Mapping[str, str | None]) -> bool:
    """Whether `store` has other contents under the same paths, as a different dataset may."""
    pairs = [(now, saved) for path, saved in digests.items() if (now := _digest(store, path))]
    return bool(pairs) and all(now != saved for now, saved in pairs)
