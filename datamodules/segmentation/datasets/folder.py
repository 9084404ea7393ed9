"""A user's own images and masks. The folder's contents decide the layout and the classes."""

import functools
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal

from densefeed.catalog.listing import Listing
from densefeed.catalog.maps import MapTree
from densefeed.catalog.tiled_listing import TiledListing
from densefeed.datamodules.dataset import ScenePattern
from densefeed.datamodules.segmentation.base import SegmentationDataModule
from densefeed.datamodules.segmentation.datasets.exports.base import Export, Search
from densefeed.datamodules.segmentation.datasets.exports.plain import PlainFolders, only_images
from densefeed.datamodules.segmentation.datasets.exports.survey import with_classes_of_masks
from densefeed.datamodules.segmentation.datasets.folder_reader import SegmentationFolderReader
from densefeed.datamodules.segmentation.datasets.folder_settings import FolderSettings
from densefeed.errors import ConfigError, DataError, Naming
from densefeed.formats.limits import MAX_PIXELS
from densefeed.settings import Natural, SettingError, Size
from densefeed.storage.derived import cache_folder
from densefeed.storage.store import Store
from densefeed.storage.tree import Tree


@dataclass(kw_only=True, eq=False)
class SegmentationFolderDataModule(FolderSettings, SegmentationDataModule):
    """A user's own images and masks.

    `FolderSettings` describes most of the settings.

    Attributes:
        orientation: Whether masks match an image as "stored", or turned "upright" by its EXIF tag.
        scene_pattern: A regular expression that finds a sample's scene in its id.
        tile: The [height, width] of the tiles that TIFFs are read in. Each tile is a sample, with
            an id such as `scene@0-448` for its first row and column. Tiles with no label are left
            out of training, and predictions are stitched into one GeoTIFF for each raster.
        tile_overlap: How many pixels neighbouring tiles share. Scores count a shared pixel once,
            and predictions are blended there. The default is 0.
    """

    orientation: Literal["stored", "upright"] | None = None
    scene_pattern: ScenePattern | None = None
    tile: Size | None = None
    tile_overlap: Natural | None = None

    reader_class = SegmentationFolderReader

    def check_settings(self) -> None:
        super().check_settings()
        self._check_tiles()
        reader = super().make_reader()
        try:  # report a mistake in the classes now, before any folder is read
            if getattr(reader, "classes", True):
                reader.mask_classes()
        except SettingError:
            self.reader.mask_classes()  # try again with the values that an export gives its classes

    def _check_tiles(self) -> None:
        owner, overlap = type(self).__name__, self.tile_overlap
        if overlap and not self.tile:
            problem = "is given with no tile. Set that too, such as [512,512]."
            raise SettingError(owner, "tile_overlap", problem)
        if self.tile and self.tile[0] * self.tile[1] > MAX_PIXELS:
            problem = f"is {list(self.tile)}, but a tile may have at most {MAX_PIXELS:,} pixels."
            raise SettingError(owner, "tile", problem)
        if self.tile and overlap and overlap >= min(self.tile):
            problem = f"is {overlap}, but must be less than each side of {list(self.tile)}."
            raise SettingError(owner, "tile_overlap", problem)

    def make_reader(self) -> Any:
        reader = super().make_reader()
        if not self._detects_layout(reader):
            return reader
        try:
            tree = MapTree(self._root_store, self._maps)
        except (ConfigError, DataError):
            if reader.classes:  # the classes can then be used before the folder exists
                return reader
            raise
        with Naming(self._where):
            if not self.manifest:
                reader = self._with_export(reader, tree)
            reader.refuse_unsupported_settings()
            return reader if reader.classes else self._with_classes_of_masks(reader, tree)

    def make_listing(self, reader: Any) -> Listing:
        listing = self._listing_of_files(reader)
        return TiledListing.of(listing, self.tile, self.tile_overlap or 0) if self.tile else listing

    def _listing_of_files(self, reader: Any) -> Listing:
        listing = super().make_listing(reader)
        if "_root_store" in vars(self):  # reuse the store, so that a bucket is listed only once
            listing.store = self._root_store
        return listing

    @functools.cached_property
    def _root_store(self) -> Store:
        return super().make_listing(super().make_reader()).store

    def _detects_layout(self, reader: Any) -> bool:
        """False for a subclass that lists or decodes the files itself."""
        if not isinstance(reader, SegmentationFolderReader):
            return False
        methods: list[Any] = [reader.roles, reader.mask_classes]
        for owner in (self, reader):
            methods += [owner.labelled_records, owner.test_records]
        return all(method.__module__.startswith("densefeed.") for method in methods)

    def _with_export(self, reader: SegmentationFolderReader, tree: Tree) -> Any:
        surveyed = functools.partial(self._surveyed_labels, reader)
        cache = cache_folder(self.cache_dir)
        search = Search(tree, reader.settings, cache, self._needed_splits(), surveyed)
        export_named = self.layout or self.annotations or self.images or self.masks
        export_optional = self.classes and not export_named
        if self.layout == "folders" or (export_optional and PlainFolders.find(search)):
            return reader
        if self.mode != "test" or not export_optional or self.test_split:
            return reader.with_export(search)
        # Predicting needs only classes and images, so an unreadable export is not an error.
        with suppress(ConfigError, DataError):
            export_reader = reader.with_export(search)
            records = list(export_reader.test_records(tree))
            if records and only_images(tree):
                return export_reader
            # Test labels are read in the layout that training reads.
            labelled = any(tree.find(r.files["label"]) for r in records if "label" in r.files)
            if labelled and any(export_reader.labelled_records(tree)):
                return export_reader
        return reader

    def _surveyed_labels(self, reader: SegmentationFolderReader, export: Export) -> list[str]:
        """The label files that may show the classes: the test set's only if there are no others."""
        listing = self._listing_of_files(replace(reader, found_export=export))
        records = listing.division.index if len(listing.labelled) else listing.test
        return [record.files["label"] for record in records if "label" in record.files]

    def _needed_splits(self) -> list[str]:
        """The splits that this run needs to find in the export."""
        needed = ["train"] if self.mode in ("train_with_val", "train_noval") else []
        replaced = self.val_split is not None or self.folds or self.val_dataset is not None
        if self.mode in ("train_with_val", "val") and not replaced:
            needed.append("val")
        return needed

    def _with_classes_of_masks(self, reader: Any, tree: Tree) -> Any:
        if self.first_value:
            raise ConfigError("dataset.first_value is set without dataset.classes. Give those too.")
        listing = self.make_listing(reader)
        index = listing.division.index
        masks = [record.files["label"] for record in index]
        tree = Tree(index.store) if self.tile else tree
        settings = with_classes_of_masks(reader.settings, tree, masks, listing.cache_folder)
        return replace(reader, settings=settings)
