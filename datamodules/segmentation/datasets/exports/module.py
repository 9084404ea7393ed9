"""Looks at a user's folder before making its reader, whose classes depend on what is there."""

import functools
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from densefeed.catalog.listing import Listing
from densefeed.catalog.maps import MapTree
from densefeed.datamodules.segmentation.base import SegmentationDataModule
from densefeed.datamodules.segmentation.datasets.exports.survey import classes_of_masks
from densefeed.errors import ConfigError, DataError, Naming
from densefeed.loading.derived import cache_folder
from densefeed.settings import SettingError
from densefeed.storage.store import Store
from densefeed.storage.tree import Tree


@dataclass(kw_only=True, eq=False)
class RecognisingModule(SegmentationDataModule):
    """Its `reader_class` is an `ExportReader` that also has a layout of its own."""

    def check_settings(self) -> None:
        super().check_settings()
        try:  # so that a mistake in the classes is reported now, before any folder is read
            if getattr(reader := super().make_reader(), "classes", True):
                reader.mask_classes()
        except SettingError:
            self.reader.mask_classes()  # an export's values may settle it

    def make_reader(self) -> Any:
        reader = super().make_reader()
        if not self._lists_as_we_do(reader):
            return reader
        try:
            tree = MapTree(self._own_store, self._maps)
        except (ConfigError, DataError):
            if reader.classes:  # which can be asked for before the folder is there
                return reader
            raise
        with Naming(self._where):
            reader = reader if reader.manifest else self._with_export(reader, tree)
            reader.refuse_unheeded()
            return reader if reader.classes else self._with_classes_of_masks(reader, tree)

    def make_listing(self, reader: Any) -> Listing:
        listing = super().make_listing(reader)
        if "_own_store" in vars(self):  # a bucket remembers its listings
            listing.store = self._own_store
        return listing

    @functools.cached_property
    def _own_store(self) -> Store:
        return super().make_listing(super().make_reader()).store

    def _lists_as_we_do(self, reader: Any) -> bool:
        """A subclass that lists or decodes in its own way does so in any folder."""
        methods = [reader.roles, reader.mask_classes]
        methods += [
            m for each in (self, reader) for m in (each.labelled_records, each.test_records)
        ]
        ours = all(method.__module__.startswith("densefeed.") for method in methods)
        return ours and hasattr(reader, "has_own_layout")

    def _with_export(self, reader: Any, tree: Tree) -> Any:
        own = reader.has_own_layout(tree)
        asked = reader.layout or reader.annotations or reader.images or reader.masks
        if reader.layout == "folders" or (own and reader.classes and not asked):
            return reader
        cache = cache_folder(self.cache_dir)
        open_export = functools.partial(reader.opened, tree, cache, own, self._needed_splits())
        if self.mode != "test" or not reader.classes or asked:
            return open_export()
        # Classes and any folder of photos are enough to predict, whatever lies beside those.
        with suppress(ConfigError, DataError):
            if reader.takes_all_as_test(tree) and any((found := open_export()).test_records(tree)):
                return found
        return reader

    def _needed_splits(self) -> list[str]:
        """The dataset's own splits that this run relies on."""
        needed = ["train"] if self.mode in ("train_with_val", "train_noval") else []
        replaced = self.val_split is not None or self.folds or self.val_dataset is not None
        if self.mode in ("train_with_val", "val") and not replaced:
            needed.append("val")
        return needed

    def _with_classes_of_masks(self, reader: Any, tree: Tree) -> Any:
        if reader.first_value:
            raise ConfigError("dataset.first_value is set without dataset.classes. Give those too.")
        (listing := self.make_listing(reader)).reader = reader
        masks = [record.files["label"] for record in listing.division.index]
        ignored = reader.ignore_values, reader.ignore_colors
        return replace(reader, **classes_of_masks(tree, masks, listing.cache_folder, *ignored))
