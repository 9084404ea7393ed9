"""Unlabelled images to train on. Validation images among them are left out."""

import dataclasses
import posixpath
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from densefeed.catalog.base import Catalog
from densefeed.catalog.dataset import DatasetCatalog
from densefeed.catalog.fingerprints import File, identical_files
from densefeed.catalog.maps import MapTree
from densefeed.catalog.scenes import input_paths
from densefeed.errors import ConfigError, DataError, counted, warn
from densefeed.loading.index import Index
from densefeed.loading.pipeline import Source
from densefeed.samples import Array, Record
from densefeed.storage.locations import store_at
from densefeed.storage.tree import Tree

_NAMED_SPLITS = ("val", "test")
_OTHER_DOMAIN = "val_dataset:train"


@dataclass(frozen=True)
class UnlabelledData:
    """The images that the setting `unlabelled` names.

    `images` is a folder, "val", "test", "val_dataset:train", or the "rest" that a subset left out.
    A catalog calls this object to get the additional sources that training may use.
    """

    images: str | Path

    input_roles: ClassVar[tuple[str, ...]]
    """The roles that a record keeps when it loses its labels."""

    def in_folder(self, tree: Tree, dataset: Any) -> tuple[Iterable[Record], Any]:
        """The records of a folder without labels, and the pipeline of `dataset` that reads them."""
        raise NotImplementedError

    def __call__(self, dataset: DatasetCatalog, run: Catalog) -> list[Source]:
        if self._means_rest(run):
            if not (rest := _rest(dataset, run, self.input_roles)):
                return []
            kept, leaks = self.without_validation(rest, run)
            if leaks:
                warn(f"Training leaves out {counted(leaks, 'validation image')} in the rest.")
            return kept
        if self.images == _OTHER_DOMAIN and dataset.listing.where.startswith("val_dataset"):
            return []  # the val_dataset inherits this setting, but it supplies the images
        if self.images not in _NAMED_SPLITS:
            # A mixture takes a folder once, however many of its parts name it.
            parts = (part for part in run.datasets().values() if part.additions == self)
            if next(parts, dataset) is not dataset:
                return []
        sources = self.sources(dataset, dataset if self.images in _NAMED_SPLITS else run)
        kept, leaks = self.without_validation(sources, run)
        if not kept:
            raise DataError(
                f"unlabelled is {self.images}, all of whose images are validation images. Give"
                " other images, or set unlabelled=val to train on these."
            )
        if leaks:
            warn(f"Training leaves out {counted(leaks, 'validation image')} in {self.images}.")
        return kept

    def _means_rest(self, run: Catalog) -> bool:
        if self.images != "rest":
            return False
        has_subset = any(part.listing.subset for part in run.datasets().values())
        if not has_subset and not store_at("rest").is_folder(""):
            raise ConfigError(
                "unlabelled=rest takes the samples that dataset.subset leaves, but that is not set."
                " Set it, as in dataset.subset=0.125."
            )
        return has_subset

    def sources(self, dataset: Any, catalog: Catalog) -> list[Source]:
        """The images as sources.

        Images in a folder get the steps of `dataset`. A named split is taken from `catalog`.
        """
        split: Any = self.images
        if self._means_rest(catalog):
            sources = [
                dataclasses.replace(rest, name=posixpath.join(name, rest.name))
                for name, part in catalog.datasets().items()
                for rest in _rest(part, catalog, self.input_roles)
            ]
        elif split == _OTHER_DOMAIN:
            sources = [
                _without_labels(source, self.input_roles) for source in _other_domain(catalog)
            ]
        elif split in _NAMED_SPLITS:
            if split == "val" and split not in catalog.splits:
                catalog = catalog.in_mode("val")
            sources = [
                _without_labels(source, self.input_roles) for source in catalog.listed(split)
            ]
        else:
            listing = dataset.listing
            tree = MapTree(store_at(self.images, listing.cache_folder), listing.maps)
            records, pipeline = self.in_folder(tree, dataset)
            index = listing.samples_of(Index(tree, tree.with_maps(records, labelled=False)))
            sources = [Source(index, pipeline, "unlabelled", kind="unlabelled")]
        if not (sources := [source for source in sources if len(source.index)]):
            raise DataError(
                f"There are no unlabelled images in {self.images}. Give a folder of images, or val"
                " or test where the dataset has that split."
            )
        return sources

    def without_validation(self, sources: list[Source], run: Catalog) -> tuple[list[Source], int]:
        """The sources without the validation images, and the number of images removed."""
        if self.images == "val" or "val" not in run.splits:
            return sources, 0
        validation = run.listed("val")
        cache = next(iter(run.datasets().values())).listing.cache_folder
        kept = [
            dataclasses.replace(s, index=s.index.select(~_held_out(s.index, validation, cache)))
            for s in sources
        ]
        leaks = sum(len(s.index) for s in sources) - sum(len(s.index) for s in kept)
        return [source for source in kept if len(source.index)], leaks


def _other_domain(run: Catalog) -> list[Source]:
    """The training part of the `val_dataset`, with that dataset's own steps."""
    if (other := run.provider("val")) is run:
        raise ConfigError(
            f"unlabelled is {_OTHER_DOMAIN}, but there is no val_dataset. Choose one, as in"
            " val_dataset=cityscapes, or set unlabelled=null."
        )
    if all(part.mode == "val_notrain" for part in other.datasets().values()):
        raise ConfigError(
            f"unlabelled is {_OTHER_DOMAIN}, but all of val_dataset is validation data. Divide it,"
            " as in val_dataset.val_split=0.2, or set unlabelled=val to train on those images."
        )
    return [source for source in other.in_mode("train_with_val").listed("train") if source.labelled]


def _rest(dataset: DatasetCatalog, run: Catalog, roles: Sequence[str]) -> list[Source]:
    """The samples that the subset left out, without their labels. `dataset.exclude` applies."""
    (left,) = dataset.left_by_subset()
    left = dataset.without_exclusions(left, "train")
    for name in (name for name, part in run.datasets().items() if name and part is dataset):
        index = run.without_exclusions(dataclasses.replace(left, name=name), "train").index
        left = dataclasses.replace(left, index=index)
    rest = dataclasses.replace(_without_labels(left, roles), kind="rest")
    return [rest] if len(rest.index) else []


def _without_labels(source: Source, roles: Sequence[str]) -> Source:
    maps = getattr(source.pipeline, "maps", {})
    inputs = [*roles, *(name for name, setting in maps.items() if setting.needed == "all")]
    records = (Record(r.id, {role: r.files[role] for role in inputs}) for r in source.index)
    index = Index(Tree(source.index.store), records)
    index.ambiguous = source.index.ambiguous
    name = posixpath.join("unlabelled", source.name).rstrip("/")
    return Source(index, source.pipeline, name, where=source.where, kind="unlabelled")


def _held_out(index: Index, validation: Sequence[Source], cache: Path) -> Array:
    """bool [N]: the records with an input file that validation uses, or with a copy of one."""
    theirs = [file for source in validation for file in _inputs(source.index)]
    groups = identical_files([_inputs(index), theirs], cache)
    shared = {file.name for group in groups for file in group}
    names = (map(index.store.name, input_paths(record)) for record in index)
    return np.array([not shared.isdisjoint(each) for each in names], bool)


def _inputs(index: Index) -> list[File]:
    paths = dict.fromkeys(path for record in index for path in input_paths(record))
    return [File(index.store, path) for path in paths]
