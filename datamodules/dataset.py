"""A DataModule over one dataset: its reader's records, and its task's pipeline."""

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
from densefeed.loading.derived import cache_folder
from densefeed.loading.files import Files
from densefeed.loading.pipeline import Pipeline
from densefeed.reader import Reader
from densefeed.samples import Record
from densefeed.settings import Expect, Fraction, Natural, SettingError
from densefeed.storage.locations import Root, store_at
from densefeed.storage.tree import Tree, find_folders
from densefeed.storage.urls import split_url

_OVERRIDABLE = ("markers", "folder_name", "labelled_records", "test_records", "official_counts")

Folds = Annotated[int, Expect("a whole number, 2 or more", lambda n: n >= 2)]


def _compiles(pattern: str) -> bool:
    try:
        return bool(regex.compile(pattern).pattern)
    except (regex.error, RecursionError):
        return False


ScenePattern = Annotated[str, Expect("a regular expression, such as (.*)_", _compiles)]


def check_fold(dm: Any) -> None:
    if dm.fold is not None and dm.fold >= (dm.folds or 0):
        fix = f"must be 0 to {dm.folds - 1}" if dm.folds else "folds is not set. Set that too"
        raise SettingError(type(dm).__name__, "fold", f"is {dm.fold}, but {fix}.")


@dataclass(kw_only=True, eq=False)
class DatasetModule(DataModule):
    """A dataset names its `reader_class`, and has a field for each of that reader's."""

    val_split: Fraction | None = None
    split_seed: Natural = 0
    subset: Subset | None = None
    folds: Folds | None = None
    fold: Natural | None = None

    reader_class: ClassVar[type[Reader]] = Reader
    traits: ClassVar[tuple[str, ...]] = ()
    """Words beside the task that a config value can vary by, such as "sparse"."""
    options_of: ClassVar[str] = ""
    """Another task, whose config options and steps suit this one too."""

    def check_settings(self) -> None:
        super().check_settings()
        if self.reader_class.generated and self.root:
            problem = "is set, but this dataset is generated. Name yours too, as in dataset=sintel."
            raise SettingError(type(self).__name__, "root", problem)
        check_fold(self)
        if self.subset and self._where.startswith("val_dataset"):
            problem = "would be ignored: it thins training alone. Leave it out."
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
        """The `reader_class`, with the settings that it has fields for."""
        fields = dataclasses.fields(self.reader_class)
        settings = {f.name: getattr(self, f.name) for f in fields if hasattr(self, f.name)}
        own = {field.name for field in dataclasses.fields(self)} - settings.keys()
        if lost := own & inspect.get_annotations(self.reader_class).keys():
            raise ConfigError(
                f"{self.reader_class.__name__} cannot take the setting {min(lost)}. Put"
                " @dataclass(frozen=True, kw_only=True) above it."
            )
        try:
            return self.reader_class(**settings)
        except TypeError as error:
            raise ConfigError(f"{error}. Give its DataModule a field of that name.") from None

    @functools.cached_property
    def listing(self) -> Listing:
        return self.make_listing(self.reader)

    def make_listing(self, reader: Any) -> Listing:
        reader = copy.copy(reader)
        for name in _OVERRIDABLE:
            if getattr(self, name) != getattr(self.reader_class, name):
                vars(reader)[name] = getattr(self, name)
        if isinstance(reader.markers, str):
            vars(reader)["markers"] = (reader.markers,)
        root, manifest = self.root, getattr(self, "manifest", None)
        if manifest and not root:  # its paths then start beside it
            if not split_url(str(manifest)):
                manifest = Path(manifest).expanduser().absolute()
            root = os.path.dirname(manifest)
        listers = [owner.labelled_records.__module__ for owner in (self, reader)]
        return Listing(
            reader=reader,
            root=root,
            manifest=manifest,
            val_split=self.val_split,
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
            built_in=all(module.startswith("densefeed.") for module in listers),
        )

    def prepare_data(self) -> None:
        """Find the folder; generated datasets write theirs here."""
        self.listing.store  # noqa: B018

    def labelled_files(self) -> Iterator[Files]:
        """Those of every labelled record, for what only the files can tell, such as the classes."""
        roles, index = self.reader.roles(), self.listing.division.index
        for record in index:
            yield Files(record, roles, index.store, Cache())

    def _make_catalog(self, **selection: Any) -> DatasetCatalog:
        pipeline = functools.partial(getattr, self, "pipeline")  # which may need the folder
        return DatasetCatalog(listing=self.listing, pipeline=pipeline, **selection)

    def _can_take(self, root: Root) -> bool:
        # With no markers, any folder would pass for this dataset's, even the training data's.
        markers = self.listing.reader.markers
        if self.root or not markers:
            return False
        return bool(find_folders(store_at(root, self.listing.cache_folder), markers))

    # A subclass may give these itself, in place of a reader of its own.

    markers: ClassVar[tuple[str, ...]] = ()
    folder_name: ClassVar[str] = ""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for name in ("markers", "folder_name"):
            if "reader_class" in vars(cls) and name not in vars(cls):
                setattr(cls, name, getattr(cls.reader_class, name))

    def labelled_records(self, tree: Tree) -> Iterable[Record]:
        return self.reader.labelled_records(tree)  # type: ignore[no-any-return]

    def test_records(self, tree: Tree) -> Iterable[Record]:
        return self.reader.test_records(tree)  # type: ignore[no-any-return]

    def official_counts(self) -> dict[str, int]:
        counts = dict(self.reader.official_counts())
        if "labelled" in counts and "train" in counts:  # the lists are a download of their own
            for kind in ("labelled",) if self.listing.division.official else ("train", "val"):
                del counts[kind]
        return counts
