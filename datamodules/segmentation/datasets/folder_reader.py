"""The settings and the reader for a user's own images and masks, in any supported layout."""

import functools
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from densefeed.catalog.tiles import TileStore
from densefeed.datamodules.bands import Bands, BandsReader, ValueRange
from densefeed.datamodules.labels.class_settings import EXAMPLE, parse_classes
from densefeed.datamodules.labels.classes import Classes
from densefeed.datamodules.segmentation.datasets import folder_layout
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
from densefeed.datamodules.segmentation.labels import decode_nearest_label
from densefeed.datamodules.segmentation.reader import SegmentationReader
from densefeed.errors import ConfigError, DataError
from densefeed.formats import tiff
from densefeed.formats.georeferencing import require_same_grid
from densefeed.formats.labelme import decode_labelme_image
from densefeed.formats.masks import MASK_SUFFIXES
from densefeed.formats.tiff_windows import georeferenced_grid
from densefeed.loading.files import Files, Role
from densefeed.samples import MOST_CLASSES, Array, Record
from densefeed.settings import Expect, Location
from densefeed.storage.tree import Tree

_LAYOUT_SETTINGS = (*MASK_SETTINGS, "annotations", "box_labels", "crowds", "images", "masks")
Byte = Annotated[int, Expect("a whole number from 0 to 255", lambda n: 0 <= n <= 255)]


@dataclass(kw_only=True, eq=False, repr=False)
class FolderSettings:
    """How to find and read the images and masks in a user's folder.

    Attributes:
        classes: Each class is a name, or a mapping with its `name` and the `value` (or values) or
            `color` that masks store. Values count from `first_value` by default. Without this
            setting, the classes are the export's, or else the values found in the masks.
        layout: The layout to read, if the folder fits several.
        annotations: The COCO files or YOLO settings to read, if there are several. * is a wildcard.
        box_labels: What an object with a box and no outline becomes.
        crowds: Whether COCO annotations with `iscrowd` are objects ("fill") or unlabelled
            ("ignore"). By default the file must show which is meant.
        images: The folder of images, as a path from the root or from each split's folder.
        masks: The folder of masks, given like `images`.
        jpeg_masks: Whether to read masks that are JPEGs, by the nearest value or colour.
        manifest: A table that lists the samples, with a column for each role, in any layout.
        ignore_values: The values of unlabelled pixels. The default is 255, or 65535 with over 255
            classes.
        mask_suffix: The text that a mask's name adds to its image's name, such as "_mask". With a
            suffix, masks may be in the same folder as their images.
        palette_masks: Whether a palette mask's "index" or "color" is the label.
        transparent: The class of a mask's transparent pixels, or "ignore".
    """

    bands: Bands | None = None
    value_range: ValueRange | None = None
    classes: Annotated[
        Sequence[str | Mapping[str, Any]],
        Expect(
            f"a list of 2 to {MOST_CLASSES} classes, any background included, such as {EXAMPLE}",
            lambda c: 1 != len(c) <= MOST_CLASSES,
        ),
    ] = ()
    layout: Layout | None = None
    annotations: str | None = None
    box_labels: Literal["fill", "ignore"] | None = None
    crowds: Literal["fill", "ignore"] | None = None
    images: str | None = None
    masks: str | None = None
    jpeg_masks: bool = False
    manifest: Location | None = None
    first_value: int = 0
    ignore_values: Sequence[int] | None = None
    ignore_colors: Sequence[tuple[Byte, Byte, Byte]] = ()
    mask_suffix: str = ""
    palette_masks: Literal["index", "color"] | None = None
    transparent: str | None = None


@dataclass(frozen=True, kw_only=True)
class SegmentationFolderReader(BandsReader, SegmentationReader):
    """Reads the export of a labelling tool, or else the plain layout of `folder_layout`.

    Attributes:
        found_export: The export that `with_export` found, or None for the plain layout.
    """

    settings: FolderSettings
    found_export: Export | None = None

    def __post_init__(self) -> None:
        # Users often give the suffix with its extension, as in _mask.png.
        self.settings.mask_suffix = re.sub(f"(?i){MASK_SUFFIXES}$", "", self.mask_suffix)

    @property
    def classes(self) -> Sequence[str | Mapping[str, Any]]:
        return self.settings.classes

    @property
    def mask_suffix(self) -> str:
        return self.settings.mask_suffix

    @property
    def reading(self) -> str:
        """A few words on the layout that is read."""
        manifest = self.settings.manifest
        return f"the table {manifest}" if manifest else str(self.found_export or FOLDERS)

    def has_plain_layout(self, tree: Tree) -> bool:
        if folder_layout.has_labels(tree):
            return True
        return bool(self.classes) and folder_layout.masks_beside(tree, "", self.mask_suffix)

    def with_export(
        self,
        tree: Tree,
        cache: Path,
        has_plain_layout: bool,
        needed_splits: Collection[str],
        surveyed_labels: Callable[[Export], list[str]],
    ) -> Self:
        """A reader for the export in `tree`, with its classes. Without an export, this reader."""
        given = self.settings
        choices = (given.mask_suffix, given.annotations, given.crowds, given.images, given.masks)
        search = Search(tree, list(tree.walk("")), cache, *choices, needed_splits, surveyed_labels)
        if not (export := recognise(search, given.layout, has_plain_layout)):
            return self
        export = export.opened(search)
        settings = replace(given)
        orientation = self.orientation or export.orientation
        if export.embeds_images:
            self._refuse(["orientation", "bands", "value_range"], "images inside LabelMe's files")
            orientation = "stored"  # the decoder has already turned them upright
        if classes := export.classes(search):
            self._refuse(["first_value"], f"{export}, which gives each class its value")
            if len(classes) < 2 and not given.classes:
                raise DataError(f"{tree.root} holds {export}, with no class. Export it again.")
            ignored = [*(given.ignore_values or ()), *given.ignore_colors]
            settings.classes = merged_classes(given.classes, classes, ignored, str(tree.root))
        if isinstance(export, Shapes):  # here 255 is an ordinary class value
            settings.ignore_values = given.ignore_values or ()
        return replace(self, found_export=export, orientation=orientation, settings=settings)

    def refuse_unsupported_settings(self) -> None:
        """Stop if a setting is given that this layout would ignore."""
        supported = self.found_export.settings if self.found_export else MASK_SETTINGS
        unsupported = [name for name in _LAYOUT_SETTINGS if name not in supported]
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
        if self.found_export:
            return self.found_export.records(tree, test=False)
        return folder_layout.labelled_records(tree, self.mask_suffix)

    def test_records(self, tree: Tree) -> Iterable[Record]:
        if self.found_export:
            return self.found_export.records(tree, test=True)
        return folder_layout.test_records(tree, self.mask_suffix)

    def layout_advice(self, tree: Tree, test: bool) -> str:
        if export := self.found_export:
            return f"{tree.root} holds {export}, with no {'test' if test else 'labelled'} images."
        return folder_layout.advice(tree, self.mask_suffix, test)

    def roles(self) -> dict[str, Role]:
        roles = super().roles()
        if self.settings.jpeg_masks:
            roles["label"] = replace(roles["label"], decode=decode_nearest_label)
        if self.found_export and self.found_export.embeds_images:
            roles["image"] = Role(decode_labelme_image)
        return roles

    def mask_classes(self) -> Classes:
        given = self.settings
        colors = (given.ignore_colors, given.palette_masks, given.transparent)
        classes = parse_classes(given.classes, given.first_value, given.ignore_values, *colors)
        if not isinstance(self.found_export, Shapes):
            return classes
        if 0 not in classes.by_value:
            raise ConfigError(
                f"dataset.classes has no class for the pixels that no shape covers. Add"
                f" {self.found_export.names[0]}, or set 'dataset.ignore_values=[0]'."
            )
        boxes = {BOX: classes.ignore} if self.settings.box_labels == "ignore" else {}
        return replace(classes, by_value={**classes.by_value, **boxes}, from_settings=False)

    def label_meaning(self) -> object:
        classes = super().label_meaning()
        if isinstance(self.found_export, Coco):
            return classes, "coco", self.settings.crowds
        return classes

    def read_label(self, files: Files, classes: Classes) -> Array:
        if isinstance(export := self.found_export, Shapes):
            return export.read_label(files, self._legend, self.orientation)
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
        return b"" if isinstance(self.found_export, Shapes) else super().mask_data(files)

    @functools.cached_property
    def _legend(self) -> Legend:
        shapes: Any = self.found_export
        return Legend(self.mask_classes(), shapes.values(), self.settings.box_labels)
