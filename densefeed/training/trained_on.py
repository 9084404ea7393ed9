"""Records the samples that a checkpoint was trained on, so that they are never used to score it."""

import dataclasses
import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch

from densefeed.datamodules import DataModule
from densefeed.errors import ConfigError, DataError, counted
from densefeed.loading.index import Index
from densefeed.loading.pipeline import Source
from densefeed.samples import Record
from densefeed.storage.derived import cache_folder
from densefeed.storage.store import Store
from densefeed.study.digests import File, FileDigests

_CHECKED_FILES = 8

TrainingSet = dict[str, Any]
"""`keys` are int64 [N] hashes of the samples' names. `digests` maps a few paths to file hashes.
`contents` are int64 [M] hashes of each sample's first file, both alone and with its path."""


class Overlap(NamedTuple):
    """The number of overlapping samples, and a phrase to follow the checkpoint's path."""

    samples: int
    description: str


def training_sets(
    dm: DataModule, sources: Iterable[Source], earlier: Iterable[TrainingSet]
) -> list[TrainingSet]:
    """The `earlier` sets, which the initial weights were trained on, and the labelled sources."""
    sets = list(earlier)
    for index in (source.records for source in sources if source.labelled):
        keys = torch.tensor([key for record in index for key in _keys(record)]).unique()
        rows = np.linspace(0, len(index) - 1, _CHECKED_FILES).astype(int).tolist()
        paths = dict.fromkeys(_paths(index[row])[0] for row in rows)
        digests = {path: _digest(index.store, path) for path in paths}
        if not any(s["digests"] == digests and s["keys"].equal(keys) for s in sets):
            hashes = [each for pair in _contents(dm, index).values() for each in pair]
            contents = torch.tensor(hashes, dtype=torch.int64).unique()
            sets.append({"keys": keys, "digests": digests, "contents": contents})
    return sets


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
        keys = set(each["keys"].tolist())
        for source in sources:
            named = [record.id for record in source.records if not keys.isdisjoint(_keys(record))]
            if named and not _is_other_data(source.index.store, each["digests"]):
                found.update(map(source.label, named))
    return found


def _renamed_copies(dm: DataModule, sets: Sequence[TrainingSet]) -> set[str]:
    """The ids of the samples to score whose first file was trained on under another path.

    Under the same path, the id decides, since one raster may have tiles on both sides. A benchmark
    is scored as it was published, even if its splits have a picture in common.
    """
    split = dm.splits[-1]
    if all(d.listing.is_benchmark for d in dm.catalog.provider(split).datasets().values()):
        return set()
    known = {key for each in sets if "contents" in each for key in each["contents"].tolist()}
    found = set[str]()
    for source in dm.catalog.sources(split):
        for name, (alone, with_path) in _contents(dm, source.records).items():
            if alone in known and with_path not in known:
                found.add(source.label(name))
    return found


def _contents(dm: DataModule, index: Index) -> dict[str, tuple[int, int]]:
    """For each id, hashes of the sample's first file: of its bytes, and of those and its path."""
    files = {record.id: File(index.store, _paths(record)[0]) for record in index}
    digests = FileDigests(cache_folder(dm.cache_dir)).each(files.values())
    return {
        name: (_hash(digests[file].hex()), _hash(f"{digests[file].hex()}\0{file.path}"))
        for name, file in files.items()
        if file in digests
    }


def _paths(record: Record) -> list[str]:
    """A sample's first file, and its flow file, which Sintel's two passes share."""
    return [path for n, (role, path) in enumerate(record.files.items()) if not n or role == "flow"]


def _keys(record: Record) -> list[int]:
    name = "/".join(record.id.split("/")[-2:])  # leaves out Sintel's pass
    return [_hash(f"{name}\0{path}") for path in _paths(record)]


def _hash(text: str) -> int:
    digest = hashlib.blake2b(text.lower().encode(errors="replace"), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


def _digest(store: Store, path: str) -> str | None:
    with suppress(DataError, OSError):
        return hashlib.blake2b(store.read(path, 0, 1 << 20), digest_size=8).hexdigest()
    return None


def _is_other_data(store: Store, digests: Mapping[str, str | None]) -> bool:
    """Whether `store` has other contents under the same paths, as a different dataset may."""
    pairs = [(now, saved) for path, saved in digests.items() if (now := _digest(store, path))]
    return bool(pairs) and all(now != saved for now, saved in pairs)
