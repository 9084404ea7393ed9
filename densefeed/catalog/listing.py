"""All the records of one dataset: its folder, found and then indexed once."""

import functools
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from densefeed.catalog.manifest import Manifest
from densefeed.catalog.maps import Maps, MapTree
from densefeed.catalog.splits import Division, Mode, divide, divide_in_folds
from densefeed.catalog.subsets import Subset, choose
from densefeed.errors import ConfigError, DataError
from densefeed.loading.files import Roles
from densefeed.loading.index import Index
from densefeed.reader import Reader, checked
from densefeed.samples import Record
from densefeed.storage.locations import Root, archives_in, data_folder, store_at, unwrapped
from densefeed.storage.store import Store
from densefeed.storage.tree import Tree, find_folders


@dataclass(kw_only=True, eq=False)
class Listing:
    """`title`, `where` and `root_from` name the dataset, its settings, and its root's setting."""

    reader: Reader
    root: Root | None
    val_split: float | None
    split_seed: int
    cache_folder: Path
    title: str
    where: str
    root_from: str
    labels_suffice: bool = False
    subset: Subset | None = None
    folds: int | None = None
    fold: int = 0
    scene_pattern: str | None = None
    manifest: str | Path | None = None
    maps: Maps = field(default_factory=dict)
    _training: dict[bool, tuple[Index, Index]] = field(default_factory=dict, init=False, repr=False)

    @functools.cached_property
    def store(self) -> Store:
        """The dataset's own folder."""
        if self.reader.generated:
            return store_at(self.reader.generate(self.cache_folder))
        markers, setting = self.reader.markers, f"{self.where}.root"
        leave = f" To leave the part out, set {self.where}=null." if "." in self.where else ""
        if not (given := self.root or (markers and data_folder())):
            other = ", or set $DENSEFEED_DATA to the folder that holds your datasets"
            raise ConfigError(
                f"{setting} is not set for {self.title}. Give the dataset's folder"
                f"{other if markers else ''}.{leave}"
            )
        start = store_at(given, self.cache_folder)
        where = f"{f'{self.root_from}.root' if self.root else '$DENSEFEED_DATA'} is {start.root}"
        if not start.is_folder(""):
            raise DataError(
                f"{where}, which is not a folder{_file_or_nothing(start)}. Set {setting} to"
                f" {self.title}'s folder."
            )
        found = find_folders(start, markers) if markers else [unwrapped(start)]
        if self.labels_suffice and self.reader.label_markers and not found:
            found = find_folders(start, markers := self.reader.label_markers)
        found = [s for s in found if Path(s.root).name == self.reader.folder_name] or found
        if len(found) > 1:  # such as COCO's photos, beside COCO-Stuff
            found = [s for s in found if _holds_any(s, self.reader.label_markers)] or found
        if not found:
            with suppress(DataError):  # the folder above may be closed to us
                for up in ("..", "../.."):
                    if start.is_folder(up) and _holds_any(above := start.at(up), markers):
                        leave = f" The folder above it, {above.root}, would do.{leave}"
                        break
            if archives := archives_in(start):
                leave = f" An archive there, such as {archives[0]}, can be the root too.{leave}"
            raise DataError(
                f"{where}, but neither it nor a folder below it holds {' or '.join(markers)}. Set"
                f" {setting} to {self.title}'s folder, or to the one that it was unpacked into."
                f"{leave}"
            )
        if len(found) > 1:
            raise DataError(
                f"{where}, under which several folders look like {self.title}:"
                f" {', '.join(store.root for store in found)}. Set {setting} to one of them."
            )
        return found[0]

    @functools.cached_property
    def division(self) -> Division:
        """The labelled records."""
        tree = MapTree(self.store, self.maps)
        index = Index(tree, self._records(tree, labelled=True))
        del tree  # its listings outweigh the index
        pattern = self.scene_pattern or (self.folds and self.reader.fold_scenes)
        scenes = (
            [_scene(pattern, name) for name in index.ids()] if pattern else list(index.scenes())
        )
        if self.folds:
            return divide_in_folds(index, scenes, self.folds, self.fold, self.split_seed)
        return divide(index, scenes, self.val_split, self.split_seed)

    def training(self, mode: Mode) -> tuple[Index, Index]:
        """The mode's training records that the subset keeps, and those that it leaves."""
        if (undivided := mode == "train_noval") not in self._training:
            index = self.division.part("train", "train_noval" if undivided else "train_with_val")
            kept = np.ones(len(index), bool)
            if self.subset and len(index):
                kept = choose(self.subset, index, self.division.index, self.split_seed)
            self._training[undivided] = index.select(kept), index.select(~kept)
        return self._training[undivided]

    @functools.cached_property
    def test(self) -> Index:
        tree = MapTree(self.store, self.maps)
        records = self._records(tree, labelled=False)
        return Index(tree, (record._replace(split="test") for record in records))

    @property
    def roles(self) -> Roles:
        own = self.reader.roles()
        for name in own.keys() & self.maps.keys():
            raise ConfigError(
                f"{self.where}.maps.{name} is named like a role of {self.title}. Give the map"
                " another name, and its folder."
            )
        return {**own, **{name: m.role(name) for name, m in self.maps.items()}}

    def _records(self, tree: MapTree, labelled: bool) -> Iterable[Record]:
        if table := self._table:
            rows = table.labelled_records() if labelled else table.test_records()
            return checked(rows, self.roles, labelled)
        found = self.reader.labelled_records(tree) if labelled else self.reader.test_records(tree)
        return tree.with_maps(checked(found, self.reader.roles(), labelled), labelled)

    def layout_advice(self, test: bool) -> str:
        """Why there are no labelled samples, or no `test` set, if the layout shows that."""
        if self._table:
            return self._table.advice(test)
        return self.reader.layout_advice(Tree(self.store), test)

    @property
    def _table(self) -> Manifest | None:
        if not self.manifest:
            return None
        return Manifest(self.manifest, self.store, self.roles, self.cache_folder)


def _holds_any(store: Store, markers: Iterable[str]) -> bool:
    return any(map(Tree(store).holds, markers))


def _file_or_nothing(root: Store) -> str:
    """What a root that is no folder is, to read on from that."""
    try:
        if not root.at("..").stamp(Path(root.root).name):
            return ": nothing was found there"
    except DataError:  # a bucket may allow nothing outside the prefix
        return ""
    if root.root.lower().endswith((".csv", ".tsv")):
        return " but a table, which goes in dataset.manifest"
    return " but a file, and is not named .zip or .tar"


def _scene(pattern: str, sample_id: str) -> str:
    """What the pattern's groups match in the id, or with no groups, what all of it matches."""
    if not (found := re.search(pattern, sample_id)):
        raise ConfigError(
            f"dataset.scene_pattern is {pattern}, which does not match the id {sample_id}. It must"
            " find the scene's name in every id, as (.*)_ does in drive3_0041."
        )
    return "/".join(found.groups("")) if found.groups() else found[0]
