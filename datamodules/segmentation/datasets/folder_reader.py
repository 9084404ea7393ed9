"""The reader for a user's own images and masks, in any supported layout."""

import functools
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from densefeed.catalog.tiles import TileStore
from densefeed.datamodules.bands import BandsReader
from densefeed.datamodules.labels.class_settings import parse_classes
from densefeed.datamodules.labels.classes import Classes
from densefeed.datamodules.segmentation.datasets.exports.base import (
    BOX,
    Export,
    Legend,
    Search,
    Shapes,
)
from densefeed.datamodules.segmentation.datasets.exports.coco import Coco
from densefeed.datamodules.segmentation.datasets.exports.masks import MASK_SETTINGS
from densefeed.datamodules.segmentation.datasets.exports.plain import PlainFolders
from densefeed.datamodules.segmentation.datasets.exports.recognition import (
    merged_classes,
    recognise,
)
from densefeed.datamodules.segmentation.datasets.folder_settings import FolderSettings
from densefeed.datamodules.segmentation.labels import decode_nearest_label
from densefeed.datamodules.segmentation.reader import SegmentationReader
from densefeed.errors import ConfigError, DataError
from densefeed.formats import tiff
from densefeed.formats.georeferencing import require_same_grid
from densefeed.formats.labelme import decode_labelme_image
from densefeed.formats.masks import MASK_SUFFIXES
from densefeed.formats.tiff_windows import georeferenced_grid
from densefeed.loading.files import Files, Role
from densefeed.samples import Array, Record
from densefeed.storage.tree import Tree

_LAYOUT_SETTINGS = (*MASK_SETTINGS, "annotations", "box_labels", "crowds", "images", "masks")


@dataclass(frozen=True, kw_only=True)
class SegmentationFolderReader(BandsReader, SegmentationReader):
    """Reads the layout that `with_export` has found, or else plain folders."""

    settings: FolderSettings
    found_export: Export | None = None

    def __post_init__(self) -> None:
        # Users often give the suffix with its extension, as in _mask.png.
        suffix = self.settings.mask_suffix
        self.settings.mask_suffix = re.sub(f"(?i){MASK_SUFFIXES}$", "", suffix)

    @property
    def classes(self) -> Sequence[str | Mapping[str, Any]]:
        """The setting `classes`. A job stores a digest of it, to notice when it changes."""
        return self.settings.classes

    @functools.cached_property
    def export(self) -> Export:
        return self.found_export or PlainFolders((), self.settings.mask_suffix)

    @property
    def reading(self) -> str:
        """A short description of the layout, for messages."""
        manifest = self.settings.manifest
        return f"the table {manifest}" if manifest else str(self.export)

    def with_export(self, search: Search) -> Self:
        """A reader for the export that `search` finds, with its classes. Otherwise this reader."""
        if not (export := recognise(search)):
            return self
        export = export.opened(search)
        given, settings, root = self.settings, replace(self.settings), search.tree.root
        orientation = self.orientation or export.orientation
        if export.embeds_images:
            self._refuse(["orientation", "bands", "value_range"], "images inside LabelMe's files")
            orientation = "stored"  # the decoder has already turned them upright
        if classes := export.classes(search):
            self._refuse(["first_value"], f"{export}, which gives each class its value")
            if len(classes) < 2 and not given.classes:
                raise DataError(f"{root} holds {export}, with no class. Export it again.")
            settings.classes = merged_classes(search, classes)
        if isinstance(export, Shapes):  # here 255 is an ordinary class value
            settings.ignore_values = given.ignore_values or ()
        return replace(self, found_export=export, orientation=orientation, settings=settings)

    def refuse_unsupported_settings(self) -> None:
        """Stop if a setting is given that this layout would ignore."""
        unsupported = [name for name in _LAYOUT_SETTINGS if name not in self.export.settings]
        if self.settings.manifest:
            unsupported += ["layout", "mask_suffix"]
        self._refuse(unsupported, self.reading)

    def _refuse(self, names: list[str], layout: str) -> None:
        values = vars(self.settings) | {"orientation": self.orientation}
        for name in names:
            if values[name]:
                raise ConfigError(
                    f"dataset.{name} is set, but does not apply to {layout}. Leave it out."
                )

    def labelled_records(self, tree: Tree) -> Iterable[Record]:
        return self.export.records(tree, test=False)

    def test_records(self, tree: Tree) -> Iterable[Record]:
        return self.export.records(tree, test=True)

    def layout_advice(self, tree: Tree, test: bool) -> str:
        return self.export.advice(tree, test)

    def roles(self) -> dict[str, Role]:
        roles = super().roles()
        if self.settings.jpeg_masks:
            roles["label"] = replace(roles["label"], decode=decode_nearest_label)
        if self.export.embeds_images:
            roles["image"] = Role(decode_labelme_image)
        return roles

    def mask_classes(self) -> Classes:
        given = self.settings
        colors = (given.ignore_colors, given.palette_masks, given.transparent)
        classes = parse_classes(given.classes, given.first_value, given.ignore_values, *colors)
        if not isinstance(self.export, Shapes):
            return classes
        if 0 not in classes.by_value:
            raise ConfigError(
                "dataset.classes has no class for the pixels that no shape covers. Add"
                f" {self.export.names[0]}, or set 'dataset.ignore_values=[0]'."
            )
        boxes = {BOX: classes.ignore} if self.settings.box_labels == "ignore" else {}
        return replace(classes, by_value={**classes.by_value, **boxes}, from_settings=False)

    def label_meaning(self) -> object:
        classes = super().label_meaning()
        if isinstance(self.export, Coco):
            return classes, "coco", self.settings.crowds
        return classes

    def read_label(self, files: Files, classes: Classes) -> Array:
        if isinstance(self.export, Shapes):
            return self.export.read_label(files, self._legend, self.orientation)
        label = super().read_label(files, classes)
        if not isinstance(files.store, TileStore):  # tiles are compared when they are listed
            self._require_same_grid(files)
        return label

    def _require_same_grid(self, files: Files) -> None:
        """Compare the georeferencing of a mask and its image, once in each process."""
        image, mask = (files.record.files.get(role, "") for role in ("image", "label"))
        if not (image.lower().endswith(tiff.SUFFIXES) and mask.lower().endswith(tiff.SUFFIXES)):
            return
        if (pair := (files.path("image"), mask)) not in self._compared:
            first, second = (georeferenced_grid(files.store, path) for path in (mask, image))
            if first and second:
                require_same_grid(first, second)
            self._compared.add(pair)

    @functools.cached_property
    def _compared(self) -> set[tuple[str, str]]:
        return set()

    def mask_data(self, files: Files) -> bytes:
        return b"" if isinstance(self.export, Shapes) else super().mask_data(files)

    @functools.cached_property
    def _legend(self) -> Legend:
        shapes: Any = self.export
        return Legend(self.mask_classes(), shapes.values(), self.settings.box_labels)
