"""Finds one dataset's folder, lists its records once, and divides them into splits."""

import functools
import itertools
import posixpath
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from densefeed.catalog.manifest import OTHER_LAYOUT, Manifest
from densefeed.catalog.maps import Maps, MapTree
from densefeed.catalog.scenes import (
    INDEPENDENT,
    inferred_scenes,
    input_paths,
    scenes_by_pattern,
    subfolders,
)
from densefeed.catalog.splits import (
    DEFAULT_VAL_SPLIT,
    Division,
    Mode,
    hold_out_fold,
    hold_out_share,
)
from densefeed.catalog.subsets import Subset, choose
from densefeed.errors import ConfigError, DataError, counted
from densefeed.loading.cache import Cache
from densefeed.loading.files import Files, Roles
from densefeed.loading.index import Index
from densefeed.reader import Reader, checked
from densefeed.samples import EMBEDDED_LABELS, Array, Record
from densefeed.storage.locations import Root, archives_in, data_folder, store_at, unwrapped
from densefeed.storage.store import Store
from densefeed.storage.tree import Tree, find_folders


@dataclass(kw_only=True, eq=False)
class Listing:
    """All the records of one dataset. Most attributes are the DataModule's settings.

    Attributes:
        title: The dataset's name in messages.
        where: The prefix of the dataset's settings in messages, such as `dataset.parts.sintel`.
        root_from: The prefix of the setting that `root` came from.
        labels_suffice: Whether a folder with labels but no inputs is accepted.
        infers_scenes: Whether this is a user's folder or manifest, which takes `scene_pattern`.
        built_in: Whether a built-in reader lists the records.
    """

    reader: Reader
    root: Root | None
    val_split: float | None
    split_seed: int
    cache_folder: Path
    title: str
    where: str
    root_from: str
    labels_suffice: bool = False
    test_split: float | None = None
    subset: Subset | None = None
    folds: int | None = None
    fold: int = 0
    infers_scenes: bool = False
    built_in: bool = False
    scene_pattern: str | None = None
    manifest: str | Path | None = None
    maps: Maps = field(default_factory=dict)
    _training: dict[bool, tuple[Index, Index]] = field(default_factory=dict, init=False, repr=False)

    @functools.cached_property
    def store(self) -> Store:
        """The dataset's folder, which may be a few levels below `root`."""
        if self.reader.generated:
            return store_at(self.reader.generate(self.cache_folder))
        markers, setting = self.reader.markers, f"{self.where}.root"
        hint = f" To leave the part out, set {self.where}=null." if "." in self.where else ""
        if not (given := self.root or (markers and data_folder())):
            other = ", or set $DENSEFEED_DATA to the folder that holds your datasets"
            raise ConfigError(
                f"{setting} is not set for {self.title}. Give the dataset's folder"
                f"{other if markers else ''}.{hint}"
            )
        start = store_at(given, self.cache_folder)
        given_by = f"{self.root_from}.root" if self.root else "$DENSEFEED_DATA"
        where = f"{given_by} is {start.root}"
        if not start.is_folder(""):
            raise DataError(
                f"{where}, which is not a folder{_file_or_nothing(start)}. Set {setting} to"
                f" {self.title}'s folder."
            )
        found = find_folders(start, markers) if markers else [unwrapped(start)]
        if self.labels_suffice and self.reader.label_markers and not found:
            markers = self.reader.label_markers
            found = find_folders(start, markers)
        found = [s for s in found if Path(s.root).name == self.reader.folder_name] or found
        if len(found) > 1:  # for example, COCO's images may lie beside COCO-Stuff
            found = [s for s in found if _holds_any(s, self.reader.label_markers)] or found
        if not found:
            with suppress(DataError):  # the folder above may be unreadable
                for up in ("..", "../.."):
                    if start.is_folder(up) and _holds_any(above := start.at(up), markers):
                        hint = f" The folder above it, {above.root}, would do.{hint}"
                        break
            if archives := archives_in(start):
                hint = f" An archive there, such as {archives[0]}, can be the root too.{hint}"
            raise DataError(
                f"{where}, but neither it nor a folder below it holds {' or '.join(markers)}. Set"
                f" {setting} to {self.title}'s folder, or to the one that it was unpacked into."
                f"{hint} {OTHER_LAYOUT}"
            )
        if len(found) > 1:
            raise DataError(
                f"{where}, under which several folders look like {self.title}:"
                f" {', '.join(store.root for store in found)}. Set {setting} to one of them."
            )
        return found[0]

    @functools.cached_property
    def labelled(self) -> Index:
        """The labelled records outside the dataset's own test set, before any are held out."""
        tree = MapTree(self.store, self.maps)
        return Index(tree, self._records(tree, labelled=True))

    @functools.cached_property
    def holds_out_test(self) -> bool:
        """Whether `test_split` is set, and the dataset has no labelled test set of its own."""
        return self.test_split is not None and not any(map(self.has_labels, self.own_test))

    @functools.cached_property
    def in_test(self) -> Array:
        """bool [N]: the `labelled` records that `test_split` holds out.

        They depend on no other setting of the split, so every run of a study has the same ones.
        """
        index = self.labelled
        chosen = np.zeros(len(index), bool)
        if not (self.test_split and self.holds_out_test):
            return chosen
        scenes = self._scenes(self.scene_pattern or self.reader.fold_scenes)
        # The dataset's own validation split stays whole.
        standard = self.reader.standard_split() if self.built_in else {}
        in_val = index.in_split("val") | np.array(
            [standard.get(name) == "val" for name in index.ids()], bool
        )
        if self.scene_pattern or self.manifest:  # only these name scenes across the splits
            val_scenes = set(itertools.compress(scenes, in_val))
            in_val = np.array([scene in val_scenes for scene in scenes], bool)
        if candidates := list(itertools.compress(scenes, ~in_val)):
            share = self.test_split * len(index) / len(candidates)
            chosen[~in_val] = hold_out_share(candidates, share, seed="test")
        return chosen

    @functools.cached_property
    def division(self) -> Division:
        """The labelled records outside the test set, and which are held out for validation."""
        index = self.labelled.select(~self.in_test)
        if self.folds:
            return Division(index, self._hold_out, official=False)
        if not index.in_split("").all():
            return Division(index, functools.partial(index.in_split, "val"), official=True)
        if (held_out := self._standard_split(index)) is not None:
            return Division(index, held_out.copy, official=True, standard=True)
        share = DEFAULT_VAL_SPLIT if self.val_split is None else self.val_split
        return Division(index, self._hold_out, official=False, share=share)

    def _standard_split(self, index: Index) -> Array | None:
        """bool [N]: the standard split's validation samples. None if that split does not apply."""
        if self.val_split is not None or not self.built_in:
            return None
        splits = self.reader.standard_split()
        if not splits or not splits.keys() >= set(index.ids()):
            return None
        held_out = np.array([splits[name] == "val" for name in index.ids()], bool)
        # A folder of all the validation labels and no others is enough to score predictions.
        whole = held_out.sum() == list(splits.values()).count("val")
        return held_out if whole or 0 < held_out.sum() < len(index) else None

    def _hold_out(self) -> Array:
        if not self.folds:
            if not (share := self.division.share):
                return np.zeros(len(self.division.index), bool)
            return hold_out_share(self.scenes, share, self.split_seed)
        if 0 < (count := len(set(self.scenes))) < self.folds:
            fix = "Use fewer folds"
            if self.infers_scenes:
                fix += ", or set dataset.scene_pattern ('.*' declares the samples unrelated)"
            raise ConfigError(
                f"dataset.folds is {self.folds}, but {self.store.root} has"
                f" {counted(count, 'scene')}, and a scene stays in one fold. {fix}."
            )
        return hold_out_fold(self.scenes, self.folds, self.fold, self.split_seed)

    @functools.cached_property
    def scenes(self) -> list[str]:
        """The scene of each record of the `division`, for a seeded split or folds."""
        pattern = self.scene_pattern or (self.reader.fold_scenes if self.folds else None)
        return list(itertools.compress(self._scenes(pattern), ~self.in_test))

    def _scenes(self, pattern: str | None) -> list[str]:
        index = self.labelled
        if pattern:
            return scenes_by_pattern(pattern, index.ids())
        if self.has_scenes or not self.infers_scenes:
            return list(index.scenes())
        return inferred_scenes(index, self._all_subfolders, self.cache_folder)

    @functools.cached_property
    def has_scenes(self) -> bool:
        """Whether the reader or the manifest names scenes itself."""
        return any(record.scene for record in self.labelled)

    @functools.cached_property
    def subfolders(self) -> list[str]:
        return list(itertools.compress(self._all_subfolders, ~self.in_test))

    @functools.cached_property
    def _all_subfolders(self) -> list[str]:
        return subfolders(self.labelled, by_path=bool(self.manifest))

    @functools.cached_property
    def scene_folders(self) -> set[str]:
        """The paths of the subfolders that count as scenes. Empty if scenes are named otherwise."""
        if not self.infers_scenes or self.scene_pattern or self.has_scenes:
            return set()
        pairs = zip(self.division.index, self.subfolders, strict=True)
        return {posixpath.dirname(input_paths(record)[0]) for record, name in pairs if name}

    @functools.cached_property
    def is_benchmark(self) -> bool:
        """Whether this is a published dataset, whose split is not checked for overlap."""
        return not self.infers_scenes and (self.built_in or bool(self.reader.official_counts()))

    @property
    def may_split_copies(self) -> bool:
        """Whether identical files could be in both its training and its validation part."""
        if self.is_benchmark:
            return False
        if self.division.official or not self.infers_scenes:
            return True
        if self.scene_pattern:
            return self.scene_pattern != INDEPENDENT
        return self.has_scenes or any(self.subfolders)  # otherwise copies share an inferred scene

    def training(self, mode: Mode) -> tuple[Index, Index]:
        """The mode's training records that the subset keeps, and those that it leaves out."""
        undivided = mode == "train_noval"
        if undivided not in self._training:
            index = self.division.part("train", "train_noval" if undivided else "train_with_val")
            index = self._trainable(index)
            kept = np.ones(len(index), bool)
            if self.subset and len(index):
                kept = choose(self.subset, index, self.labelled, self.split_seed)
            self._training[undivided] = index.select(kept), index.select(~kept)
        return self._training[undivided]

    def _trainable(self, index: Index) -> Index:
        """The records of `index` that a model can learn from."""
        return index

    def samples_of(self, files: Index) -> Index:
        """The samples of other images, such as unlabelled ones. `TiledListing` tiles them."""
        return files

    def for_scoring(self, index: Index) -> Index:
        """The same records, as validation and test read them."""
        return index

    def scored_scenes(self, index: Index) -> list[str]:
        """The scene of each validation or test record of `index`, for a mean over scenes."""
        if self.scene_pattern and self.scene_pattern != INDEPENDENT:
            with suppress(ConfigError):  # a scene_pattern need not fit the test set's ids
                return scenes_by_pattern(self.scene_pattern, index.ids())
        if self.scene_pattern:
            return list(index.ids())
        if not self.infers_scenes or any(record.scene for record in index):
            return list(index.scenes())
        whole = self.own_test if self._is_own_test(index) else self.labelled
        folders = dict(zip(whole.ids(), subfolders(whole, bool(self.manifest)), strict=True))
        return [f"{folders[name]}/" if folders.get(name) else name for name in index.ids()]

    def _is_own_test(self, index: Index) -> bool:
        return bool(index.in_split("test").any()) and not self.holds_out_test

    @functools.cached_property
    def test(self) -> Index:
        if not self.holds_out_test:
            return self.own_test
        held_out = self.labelled.select(self.in_test)
        records = (r if self.has_labels(r) else _with_embedded_labels(r) for r in held_out)
        return _reindexed(held_out, (record._replace(split="test") for record in records))

    @functools.cached_property
    def own_test(self) -> Index:
        """The test set that the dataset comes with. Its records name the label files that exist."""
        tree = MapTree(self.store, self.maps)
        records = self._records(tree, labelled=False)
        found = [self._without_absent_labels(tree, record) for record in records]
        if found and self._embeds_labels(found[0]):
            found = list(map(_with_embedded_labels, found))
        if self.maps and not self.manifest and any(map(self.has_labels, found)):
            records = tree.with_maps(found, labelled=True)
            found = [self._without_absent_labels(tree, record) for record in records]
        return Index(tree, (record._replace(split="test") for record in found))

    def _without_absent_labels(self, tree: Tree, record: Record) -> Record:
        files = record.files.items()
        kept = {role: p for role, p in files if role not in self._label_roles or tree.find(p)}
        return record._replace(files=kept)

    def _embeds_labels(self, record: Record) -> bool:
        """Whether a test record's input file holds its labels too, as a point cloud may."""
        marked = _with_embedded_labels(record)._replace(root=self.store.root)
        if not self.reader.has_embedded_labels(Files(marked, self.roles, self.store, Cache())):
            return False
        # Some layouts give every sample as test data, to predict on them.
        return all(input_paths(other) != input_paths(record) for other in self.labelled)

    @functools.cached_property
    def _label_roles(self) -> set[str]:
        roles = {name for name, role in self.roles.items() if role.needed == "labelled"}
        return {EMBEDDED_LABELS, *roles, *(n for n, m in self.maps.items() if m.needed != "all")}

    def has_labels(self, record: Record) -> bool:
        """Whether a test record has the labels that its task scores."""
        return any(role in self._label_roles and role not in self.maps for role in record.files)

    def without_labels(self, index: Index) -> Index:
        """Test records with only their inputs."""
        if not any(map(self.has_labels, index)):
            return index
        records = (
            r._replace(files={n: path for n, path in r.files.items() if n not in self._label_roles})
            for r in index
        )
        return _reindexed(index, records)

    @property
    def roles(self) -> Roles:
        roles = self.reader.roles()
        if clashes := roles.keys() & self.maps.keys():
            raise ConfigError(
                f"{self.where}.maps.{min(clashes)} is named like a role of {self.title}. Rename the"
                " map, and set its folder."
            )
        return {**roles, **{name: m.role(name) for name, m in self.maps.items()}}

    def _records(self, tree: MapTree, labelled: bool) -> Iterable[Record]:
        if manifest := self._manifest:
            rows = manifest.labelled_records() if labelled else manifest.test_records()
            return checked(rows, self.roles, labelled)
        found = self.reader.labelled_records(tree) if labelled else self.reader.test_records(tree)
        return tree.with_maps(checked(found, self.reader.roles(), labelled), labelled)

    def layout_advice(self, test: bool) -> str:
        """Explain why there are no labelled samples, or with `test`, no test samples, if known."""
        if manifest := self._manifest:
            return manifest.advice(test)
        return self.reader.layout_advice(Tree(self.store), test)

    @property
    def _manifest(self) -> Manifest | None:
        if not self.manifest:
            return None
        return Manifest(self.manifest, self.store, self.roles, self.cache_folder)


def _with_embedded_labels(record: Record) -> Record:
    return record._replace(files=record.files | {EMBEDDED_LABELS: input_paths(record)[0]})


def _reindexed(original: Index, records: Iterable[Record]) -> Index:
    index = Index(Tree(original.store), records)
    index.ambiguous = original.ambiguous
    return index


def _holds_any(store: Store, markers: Iterable[str]) -> bool:
    return any(map(Tree(store).holds, markers))


def _file_or_nothing(root: Store) -> str:
    """What is at `root`, worded to follow "which is not a folder" in a message."""
    try:
        if not root.at("..").stamp(Path(root.root).name):
            return ": nothing was found there"
    except DataError:  # a bucket may allow nothing outside the prefix
        return ""
    if root.root.lower().endswith((".csv", ".tsv")):
        return " but a table, which goes in dataset.manifest"
    return " but a file, and is not named .zip or .tar"
