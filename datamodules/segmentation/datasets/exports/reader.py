"""Reads a user's folder as the export that it turns out to be."""

import dataclasses
import functools
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

from densefeed.datamodules.labels.class_settings import DescribedClassesReader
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
from densefeed.datamodules.segmentation.datasets.exports.recognition import (
    FOLDERS,
    Layout,
    merged_classes,
    recognise,
)
from densefeed.datamodules.segmentation.datasets.jpeg_masks import decode_nearest_label
from densefeed.errors import ConfigError, DataError
from densefeed.formats.labelme import decode_photo
from densefeed.loading.files import Files, Role
from densefeed.samples import Array
from densefeed.settings import Location
from densefeed.storage.tree import Tree

_LAYOUT_SETTINGS = (*MASK_SETTINGS, "annotations", "box_labels", "crowds", "images", "masks")


@dataclass(frozen=True, kw_only=True)
class ExportReader(DescribedClassesReader):
    """`SegmentationFolderDataModule` documents the settings.

    Attributes:
        found_export: What `opened` found; None for our own layout.
    """

    mask_suffix: str
    layout: Layout | None = None
    annotations: str | None = None
    box_labels: Literal["fill", "ignore"] | None = None
    crowds: Literal["fill", "ignore"] | None = None
    images: str | None = None
    masks: str | None = None
    jpeg_masks: bool = False
    manifest: Location | None = None
    found_export: Export | None = None

    @property
    def reading(self) -> str:
        """What the folder was taken for, in a few words."""
        return f"the table {self.manifest}" if self.manifest else str(self.found_export or FOLDERS)

    def opened(
        self, tree: Tree, cache: Path, has_folders: bool, needed_splits: Collection[str]
    ) -> Self:
        """This reader with the export that `tree` holds, if any, and with that one's classes."""
        settings = (self.mask_suffix, self.annotations, self.crowds, self.images, self.masks)
        search = Search(tree, list(tree.walk("")), cache, *settings, needed_splits)
        if not (export := recognise(search, self.layout, has_folders)):
            return self
        export = export.opened(search)
        changes: dict[str, Any] = {"orientation": self.orientation or export.orientation}
        if export.embeds_photos:  # which their decoder turns upright
            self._refuse(["orientation", "bands", "value_range"], "photos inside LabelMe's files")
            changes["orientation"] = "stored"
        if own := export.classes(search):
            self._refuse(["first_value"], f"{export}, which gives each class its value")
            if len(own) < 2 and not self.classes:
                raise DataError(f"{tree.root} holds {export}, with no class. Export it again.")
            ignored = [*(self.ignore_values or ()), *self.ignore_colors]
            changes["classes"] = merged_classes(self.classes, own, ignored, str(tree.root))
        if isinstance(export, Shapes):  # among whose values 255 is like any other
            changes["ignore_values"] = self.ignore_values or ()
        return replace(self, found_export=export, **changes)

    def refuse_unheeded(self) -> None:
        """The settings that mean nothing to this layout."""
        export = self.found_export
        heeded = export.settings if export else MASK_SETTINGS
        unheeded = [n for n in _LAYOUT_SETTINGS if n not in heeded]
        self._refuse(unheeded + ["layout", "mask_suffix"] * bool(self.manifest), self.reading)

    def _refuse(self, names: list[str], reading: str) -> None:
        for name in (name for name in names if getattr(self, name, None)):
            raise ConfigError(
                f"dataset.{name} is set, but does not apply to {reading}. Leave it out."
            )

    def roles(self) -> dict[str, Role]:
        roles = super().roles()
        if self.jpeg_masks:
            roles["label"] = replace(roles["label"], decode=decode_nearest_label)
        if self.found_export and self.found_export.embeds_photos:
            roles["image"] = Role(decode_photo)
        return roles

    def mask_classes(self) -> Classes:
        classes = super().mask_classes()
        if not isinstance(self.found_export, Shapes):
            return classes
        if 0 not in classes.by_value:
            raise ConfigError(
                f"dataset.classes has none for the pixels that no shape covers. Add"
                f" {self.found_export.names[0]}, or set 'dataset.ignore_values=[0]'."
            )
        boxes = {BOX: classes.ignore} if self.box_labels == "ignore" else {}
        return dataclasses.replace(
            classes, by_value={**classes.by_value, **boxes}, from_settings=False
        )

    def label_meaning(self) -> object:
        classes = super().label_meaning()
        return (classes, "coco", self.crowds) if isinstance(self.found_export, Coco) else classes

    def read_label(self, files: Files, classes: Classes) -> Array:
        if isinstance(export := self.found_export, Shapes):
            return export.read_label(files, self._legend, self.orientation)
        return super().read_label(files, classes)

    def mask_data(self, files: Files) -> bytes:
        return b"" if isinstance(self.found_export, Shapes) else super().mask_data(files)

    @functools.cached_property
    def _legend(self) -> Legend:
        shapes: Any = self.found_export
        return Legend(self.mask_classes(), shapes.values(), self.box_labels)
