"""Applies the mode, a `val_dataset` and exclusions to give each split's sources."""

import dataclasses
import functools
import itertools
import posixpath
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, get_args

import numpy as np

from densefeed.catalog.exclusions import listed_name, read_exclusions
from densefeed.catalog.missing_files import explain_missing
from densefeed.catalog.overlap import Side, matches, matches_of_test, same_files
from densefeed.catalog.splits import SPLITS_OF_MODE, Mode, Split, splits_of
from densefeed.catalog.tiles import raster_id
from densefeed.errors import ConfigError, DataError, counted, some, suggest, warn
from densefeed.loading.pipeline import Source
from densefeed.samples import Record


@dataclass(kw_only=True, eq=False)
class Catalog(ABC):
    """Filters and checks each split's sources. A subclass gives those of a dataset or a mixture.

    Attributes:
        val_dataset: Makes another catalog to take the validation samples from, if there is one.
        allow_overlap: Whether training keeps the samples that overlap with validation. It also
            allows scoring a test set that overlaps with the training or validation data.
    """

    mode: Mode
    exclude: str | Path | Sequence[str] | None
    val_dataset: Callable[[], "Catalog"] | None
    allow_overlap: bool = False

    def __post_init__(self) -> None:
        self._checked: dict[Split, list[Source]] = {}
        self._positions: dict[Split, dict[str, tuple[Source, int]]] = {}

    @abstractmethod
    def own_sources(self, split: Split, run: "Catalog") -> list[Source]:
        """The split's sources before exclusions. `run` is the top-level catalog of the run."""

    @abstractmethod
    def require_clear_split(self, split: Split) -> None:
        """Raise if a seeded split cannot be made until the user says what the scenes are."""

    @abstractmethod
    def left_by_subset(self) -> list[Source]:
        """The training samples that `subset` leaves out, before exclusions."""

    @abstractmethod
    def datasets(self) -> dict[str, Any]:
        """The `DatasetCatalog` of each dataset, by the name that prefixes its ids."""

    @abstractmethod
    def empty_advice(self, split: Split) -> str:
        """Why `split` has no samples, and the fix. "" if the user asked for an empty split."""

    @abstractmethod
    def origin(self, split: Split) -> str:
        """A few words on where the split comes from, such as "the standard split"."""

    def in_mode(self, mode: Mode) -> Self:
        return dataclasses.replace(self, mode=mode)

    def for_validation(self) -> Self:
        """This catalog in the mode that suits a `val_dataset`."""
        return self.in_mode("val_notrain" if self.mode == "val_notrain" else "val")

    @property
    def splits(self) -> tuple[Split, ...]:
        return splits_of(self.mode, self.val_dataset is not None)

    def provider(self, split: Split) -> "Catalog":
        """The catalog that the split's samples come from: this one, or the `val_dataset`'s."""
        return self._validation if split == "val" and self._validation else self

    def listed(self, split: Split, run: "Catalog | None" = None) -> list[Source]:
        """The split's sources without the excluded samples. Their files are not checked."""
        if split not in (*self.splits, "test"):
            modes = [mode for mode, splits in SPLITS_OF_MODE.items() if split in splits]
            use = f"Use mode={' or mode='.join(modes)}."
            fix = use if modes else suggest(split, get_args(Split))
            raise ConfigError(f"mode={self.mode} has no {split} data. {fix}")
        other = self.provider(split)
        sources = self.own_sources(split, run or self) if other is self else other.listed(split)
        return [self.without_exclusions(source, split) for source in sources]

    def sources(self, split: Split) -> list[Source]:
        """The split's sources that have samples. Raises a DataError if a file is missing."""
        if split not in self._checked:
            sources = [source for source in self.listed(split) if len(source.index)]
            self.provider(split).require_clear_split(split)
            if not sources and (advice := self.provider(split).empty_advice(split)):
                raise DataError(f"There are no {split} samples. {advice}")
            if split == "test":  # if one sample of a source lacks labels, all of them lose theirs
                sources = [self._without_labels(s) if self._unlabelled(s) else s for s in sources]
            for source in sources:
                _require_files(source)
            if split == "train":
                sources = self._without_overlap(sources)
            self._checked[split] = [s.pipeline.grouped(s, split == "train") for s in sources]
        return self._checked[split]

    @functools.cached_property
    def test_inputs(self) -> list[Source]:
        """The test set without its labels, to predict on."""
        return [self._without_labels(source) for source in self.sources("test")]

    def _without_labels(self, source: Source) -> Source:
        index = self.side(source, "test").listing.without_labels(source.index)
        return source if index is source.index else dataclasses.replace(source, index=index)

    def _unlabelled(self, source: Source) -> list[str]:
        listing = self.side(source, "test").listing
        return [source.label(r.id) for r in source.index if not listing.has_labels(r)]

    def has_test_labels(self) -> bool:
        """Whether any sample of the test set has labels."""
        return any(len(self._unlabelled(s)) < len(s.index) for s in self.listed("test"))

    def require_scorable(self, split: Split) -> None:
        """Refuse a test set that lacks labels, or that overlaps with what a model has seen."""
        if split != "test":
            return
        self.require_clear_split(split)
        if not (sources := [source for source in self.listed(split) if len(source.index)]):
            raise DataError(f"There are no test samples. {self.empty_advice(split)}")
        for source in sources:
            _require_labels(source, self._unlabelled(source))
        if overlap := self._test_overlap:
            problem = (
                f"The test set has {counted(len(overlap), 'sample')} in common with the training or"
                f" validation data, so its scores are too good. For example, {min(overlap)}"
                f" {overlap[min(overlap)]}."
            )
            if not self.allow_overlap:
                raise ConfigError(
                    f"{problem} Leave such samples out with dataset.exclude, which names this one"
                    f" {self.exclusion_name(min(overlap), split)}, or set allow_overlap=true for a"
                    " score that is marked as too good."
                )
            warn(problem)

    @functools.cached_property
    def _test_overlap(self) -> dict[str, str]:
        """From the id of each overlapping test sample to a description of the overlap."""
        found = {}
        tests = [source for source in self.listed("test") if len(source.index)]
        for source, (other, side) in itertools.product(tests, self._seen_in_training()):
            test = self.side(source, "test")
            if other.labelled:
                pairs = matches_of_test(test, side)
                kind = "sample"
            else:
                pairs = ((n, "file content", m) for n, m in same_files(test, side).items())
                kind = "the unlabelled training image"
            for name, shared, match in pairs:
                found[source.label(name)] = f"has the same {shared} as {kind} {other.label(match)}"
        return found

    def _seen_in_training(self) -> Iterator[tuple[Source, Side]]:
        """The data that a run may train or validate on, except any that is not downloaded."""
        for name, dataset in self.datasets().items():
            with suppress(DataError):
                whole = Source(dataset.listing.division.index, dataset.pipeline())
                whole = dataclasses.replace(dataset.without_exclusions(whole, "train"), name=name)
                whole = self.without_exclusions(whole, "train")
                yield whole, Side(dataset.listing, whole.index)
        run = self.in_mode("train_with_val")
        if self.val_dataset:
            with suppress(ConfigError, DataError):
                yield from ((source, run.side(source, "val")) for source in run.listed("val"))
        for dataset in run.datasets().values():
            with suppress(ConfigError, DataError):
                for source in dataset.additions(dataset, run) if dataset.additions else ():
                    if source.kind == "unlabelled":
                        yield source, Side(dataset.listing, source.index)

    def kept_overlap(self, split: Split = "val") -> int:
        """How many samples overlap because `allow_overlap` allows it.

        For "val" these are training samples, and for "test" they are test samples.
        """
        if split == "test":
            return len(self._test_overlap) if self.allow_overlap else 0
        if not self.allow_overlap or self.mode not in ("train_with_val", "train_noval", "val"):
            return 0
        training = self.in_mode("train_with_val") if self.mode == "val" else self
        return len(training._overlap)

    def side(self, source: Source, split: Split) -> Side:
        """A source's records with their dataset's listing, as the overlap checks take them."""
        return Side(self.provider(split).datasets()[source.name].listing, source.index)

    @functools.cached_property
    def _overlap(self) -> dict[str, str]:
        """From the id of each overlapping training sample to a description of the overlap."""
        if "val" not in self.splits:
            return {}
        training = [source for source in self.listed("train") if source.labelled]
        found = {}
        for source, other in itertools.product(training, self.listed("val")):
            train, val = self.side(source, "train"), self.side(other, "val")
            if not (len(train.index) and len(val.index)):
                continue
            for name, shared, match in matches(train, val, self.val_dataset is not None):
                cause = f"has the same {shared} as validation sample {other.label(match)}"
                found[source.label(name)] = cause
        return found

    def _without_overlap(self, sources: list[Source]) -> list[Source]:
        if not (overlap := self._overlap):
            return sources
        count = counted(len(overlap), "sample")
        example = f"{min(overlap)} {overlap[min(overlap)]}"
        if self.allow_overlap:
            warn(
                f"allow_overlap=true keeps {count} in training that validation overlaps with, so"
                f" the scores are too good. For example, {example}."
            )
            return sources
        kept = []
        for source in sources:
            labels = [source.label(name) for name in source.index.ids()]
            index = source.index.select(np.array([label not in overlap for label in labels]))
            if not len(index):
                hint = ""
                if self.side(source, "train").listing.scene_folders:
                    hint = f" If a subfolder is not a scene, set {source.where}.scene_pattern='.*'."
                raise ConfigError(
                    f"All {len(labels):,} training samples of {source.where} overlap with"
                    f" validation. For example, {labels[0]} {overlap[labels[0]]}. Validate on other"
                    f" data, or set allow_overlap=true to train on them anyway.{hint}"
                )
            kept.append(dataclasses.replace(source, index=index))
        warn(
            f"Training leaves out {count} that validation overlaps with. For example, {example}. To"
            " train on such samples anyway, set allow_overlap=true."
        )
        return kept

    def training_sources(self) -> list[Source]:
        """The training sources, even in a mode that does not train. They provide the statistics."""
        return (self if "train" in self.splits else self.in_mode("train_with_val")).sources("train")

    def locate(self, sample_id: str, split: Split) -> tuple[Source, Record]:
        """The source and the record of the sample that has this id in a batch."""
        if split not in self._positions:
            self._positions[split] = {
                source.label(name): (source, number)
                for source in self.sources(split)
                for number, name in enumerate(source.index.ids())
            }
        if sample_id not in self._positions[split]:
            if split == "train":
                fix = "dm.ids('train') lists them."
            else:
                fix = (
                    "Predictions are for this DataModule's validation and test batches. To predict"
                    " on its training samples, use mode=val_notrain."
                )
            raise ConfigError(f"The {split} data has no sample {sample_id!r}. {fix}")
        source, number = self._positions[split][sample_id]
        return source, source.index[number]

    def exclusion_name(self, sample_id: str, split: Split) -> str:
        """A sample's name in an exclusion list. A prefix tells apart splits that may reuse ids."""
        prefix = ""
        if split == "test":
            prefix = "test:"
        elif split == "val" and self.val_dataset:
            prefix = "val_dataset:"
        return prefix + listed_name(sample_id)

    def _names_of(self, source: Source, sample_id: str, split: Split) -> list[str]:
        """The names that exclude a sample: its own, and for a tile, its raster's."""
        ids = {sample_id, raster_id(source.index, sample_id)}
        return [self.exclusion_name(source.label(name), split) for name in ids]

    def without_exclusions(self, source: Source, split: Split) -> Source:
        if not self.exclusions:
            return source
        names = (self._names_of(source, i, split) for i in source.index.ids())
        kept = np.fromiter(map(self.exclusions.isdisjoint, names), bool)
        source = dataclasses.replace(source, index=source.index.select(kept))
        if split == "test" and self.side(source, split).listing.holds_out_test:
            # A list that was made without test_split names these samples without the prefix.
            return self.without_exclusions(source, "train")
        return source

    def warn_of_unknown_exclusions(self) -> None:
        if not self.exclusions or self.mode in ("val", "test"):  # these list only some of the ids
            return
        unused = ("test:",) if self.val_dataset else ("test:", "val_dataset:")
        unknown = {name for name in self.exclusions if not name.startswith(unused)}
        for split in self.splits:
            provider = self.provider(split)
            left = self.left_by_subset() if split == "train" else []
            for source in (*provider.own_sources(split, provider), *left):
                for sample_id in source.index.ids():
                    unknown.difference_update(self._names_of(source, sample_id, split))
        for name, dataset in self.datasets().items():  # the samples that test_split holds out
            held_out = dataset.listing.labelled.select(dataset.listing.in_test)
            unknown.difference_update(listed_name(posixpath.join(name, i)) for i in held_out.ids())
        if unknown:
            warn(
                f"dataset.exclude has {counted(len(unknown), 'id')} that no sample has, such as"
                f" {min(unknown)}."
            )

    @functools.cached_property
    def exclusions(self) -> set[str]:
        return read_exclusions(self.exclude)

    @functools.cached_property
    def _validation(self) -> "Catalog | None":
        return self.val_dataset().for_validation() if self.val_dataset else None


def _require_labels(source: Source, unlabelled: list[str]) -> None:
    if len(unlabelled) == len(source.index):
        raise DataError(
            f"The test set in {source.index.root} has no labels, so it cannot be scored. Hold out a"
            f" labelled one before training, as with {source.where}.test_split=0.15, or save"
            " predictions with command=predict mode=test."
        )
    if unlabelled:
        raise DataError(
            f"The test set in {source.index.root} has no labels for {len(unlabelled):,} of its"
            f" {len(source.index):,} samples: {some(unlabelled)}. Add them, or list these samples"
            f" in dataset.exclude, as in test:{listed_name(unlabelled[0])}."
        )


def _require_files(source: Source) -> None:
    unclear = source.index.ambiguous
    if unclear and (ids := unclear.keys() & source.index.ids()):
        path, cause, fix = unclear[min(ids)]
        if len(ids) > 1:
            fix += " command=check lists all such samples."
        raise DataError(f"Sample {source.label(min(ids))}: {path} {cause}. {fix}")
    if missing := source.index.missing():
        record, role = missing[0]
        cause, fix = explain_missing(source, record, role)
        if len(missing) > 1:
            fix += f" {len(missing) - 1} more samples lack files: command=check lists them."
        raise DataError(f"Sample {source.label(record.id)}: {record.path(role)} {cause}. {fix}")
