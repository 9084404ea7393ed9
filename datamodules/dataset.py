"""The DataModule of a single dataset, which combines a reader with a task's pipeline."""

import copy
import dataclasses
import functools
import inspect
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar

import regex

from densefeed.catalog.dataset import DatasetCatalog
from densefeed.catalog.listing import Listing
from densefeed.catalog.subsets import Subset
from densefeed.datamodules.base import DataModule
from densefeed.errors import ConfigError
from densefeed.loading.cache import Cache
from densefeed.loading.files import Files
from densefeed.loading.pipeline import Pipeline
from densefeed.reader import Reader
from densefeed.samples import Record
from densefeed.settings import Expect, Fraction, Natural, SettingError
from densefeed.storage.derived import cache_folder
from densefeed.storage.locations import Root, store_at
from densefeed.storage.tree import Tree, find_folders
from densefeed.storage.urls import split_url

Folds = Annotated[int, Expect("a whole number, 2 or more", lambda n: n >= 2)]


def _compiles(pattern: str) -> bool:
    try:
        return bool(regex.compile(pattern).pattern)
    except (regex.error, RecursionError):
        return False


ScenePattern = Annotated[str, Expect("a regular expression, such as (.*)_", _compiles)]


def check_fold(dm: Any) -> None:
    if dm.fold is not None and dm.fold >= (dm.folds or 0):
        fix = f"must be 0 to {dm.folds - 1}" if dm.folds else "folds is not set. Set folds too"
        raise SettingError(type(dm).__name__, "fold", f"is {dm.fold}, but {fix}.")


@dataclass(kw_only=True, eq=False)
class DatasetModule(DataModule):
    """One dataset. A subclass sets `reader_class`, and has the settings that the reader needs."""

    val_split: Fraction | None = None
    test_split: Fraction | None = None
    split_seed: Natural = 0
    subset: Subset | None = None
    folds: Folds | None = None
    fold: Natural | None = None

    reader_class: ClassVar[type[Reader]] = Reader
    markers: ClassVar[tuple[str, ...] | None] = None
    """Replaces the reader's markers, if it is set."""
    traits: ClassVar[tuple[str, ...]] = ()
    """Tags such as "sparse". A config value can depend on them, as it can on the task."""
    options_of: ClassVar[str] = ""
    """The name of another task whose config options and steps also suit this task."""

    def check_settings(self) -> None:
        super().check_settings()
        if self.reader_class.generated and self.root:
            problem = (
                "is set, but this dataset is generated. Also choose the dataset that the folder"
                " holds, as in dataset=sintel."
            )
            raise SettingError(type(self).__name__, "root", problem)
        check_fold(self)
        if self.subset and self._where.startswith("val_dataset"):
            problem = "would be ignored: it applies only to training data. Leave it out."
            raise SettingError(self._where, "subset", problem)

    def make_pipeline(self) -> Pipeline[Any, Any]:
        raise NotImplementedError

    @functools.cached_property
    def pipeline(self) -> Pipeline[Any, Any]:
        return self.make_pipeline()

    @functools.cached_property
    def reader(self) -> Any:
        return self.make_reader()

    def make_reader(self) -> Any:
        """An instance of `reader_class`, with its fields filled from this DataModule."""
        settings = {}
        for field in dataclasses.fields(self.reader_class):
            if hasattr(self, field.name):
                settings[field.name] = getattr(self, field.name)
            elif field.name == "settings" and dataclasses.is_dataclass(field.type):
                settings["settings"] = self._copy_settings(field.type)
        # A reader without the dataclass decorator has annotations, but no fields to take them.
        not_passed = {field.name for field in dataclasses.fields(self)} - settings.keys()
        if lost := not_passed & inspect.get_annotations(self.reader_class).keys():
            raise ConfigError(
                f"{self.reader_class.__name__} cannot take the setting {min(lost)}. Put"
                " @dataclass(frozen=True, kw_only=True) above it."
            )
        try:
            return self.reader_class(**settings)
        except TypeError as error:
            raise ConfigError(f"{error}. Give its DataModule a field of that name.") from None

    def _copy_settings(self, settings_class: Any) -> Any:
        names = [field.name for field in dataclasses.fields(settings_class)]
        return settings_class(
            **{name: getattr(self, name) for name in names if hasattr(self, name)}
        )

    @functools.cached_property
    def listing(self) -> Listing:
        return self.make_listing(self.reader)

    def make_listing(self, reader: Any) -> Listing:
        reader = self._with_overrides(reader)
        root, manifest = self.root, getattr(self, "manifest", None)
        if manifest and not root:  # the manifest's paths are then relative to its folder
            if not split_url(str(manifest)):
                manifest = Path(manifest).expanduser().absolute()
            root = os.path.dirname(manifest)
        return Listing(
            reader=reader,
            root=root,
            manifest=manifest,
            val_split=self.val_split,
            test_split=self.test_split,
            split_seed=self.split_seed,
            cache_folder=cache_folder(self.cache_dir),
            title=type(self).__name__.removesuffix("DataModule"),
            where=self._where,
            root_from=self._root_from,
            subset=self.subset,
            folds=self.folds,
            fold=self.fold or 0,
            scene_pattern=getattr(self, "scene_pattern", None),
            infers_scenes=hasattr(self, "scene_pattern"),
            built_in=reader.labelled_records.__module__.startswith("densefeed."),
        )

    def _with_overrides(self, reader: Any) -> Any:
        """A copy of the reader that uses the markers and methods defined on this DataModule."""
        overrides: dict[str, Any] = {"official_counts": self.official_counts}
        for name in ("labelled_records", "test_records"):
            if getattr(type(self), name) is not getattr(DatasetModule, name):
                overrides[name] = getattr(self, name)
        markers = reader.markers if self.markers is None else self.markers
        overrides["markers"] = (markers,) if isinstance(markers, str) else markers
        reader = copy.copy(reader)
        vars(reader).update(overrides)
        return reader

    def prepare_data(self) -> None:
        """Find the dataset's folder. A generated dataset writes its files now."""
        self.listing.store  # noqa: B018

    def labelled_files(self) -> Iterator[Files]:
        """The files of each training and validation record. They are read without a cache."""
        roles, index = self.reader.roles(), self.listing.division.index
        for record in index:
            yield Files(record, roles, index.store, Cache())

    def _make_catalog(self, **selection: Any) -> DatasetCatalog:
        return DatasetCatalog(listing=self.listing, pipeline=_PipelineOf(self), **selection)

    def _can_take(self, root: Root) -> bool:
        # Without markers, any folder would match, even the folder of the training data.
        markers = self.listing.reader.markers
        if self.root or not markers:
            return False
        return bool(find_folders(store_at(root, self.listing.cache_folder), markers))

    # A subclass may override these three methods, and then needs no reader of its own.

    def labelled_records(self, tree: Tree) -> Iterable[Record]:
        return self.reader.labelled_records(tree)  # type: ignore[no-any-return]

    def test_records(self, tree: Tree) -> Iterable[Record]:
        return self.reader.test_records(tree)  # type: ignore[no-any-return]

    def official_counts(self) -> dict[str, int]:
        counts = dict(self.reader.official_counts())
        if "labelled" in counts and "train" in counts:  # the split lists are a separate download
            if self.listing.division.official:
                del counts["labelled"]
            else:
                del counts["train"], counts["val"]
        return counts


@dataclass(eq=False)
class _PipelineOf:
    """Makes a DataModule's pipeline on first use, because that may read the dataset's folder."""

    datamodule: DatasetModule

    def __call__(self) -> Pipeline[Any, Any]:
        return self.datamodule.pipeline
