"""The base reader of segmentation datasets."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from densefeed.catalog.tiles import TileStore
from densefeed.datamodules.labels.classes import Classes
from densefeed.datamodules.no_data import pixels_without_data
from densefeed.datamodules.segmentation.labels import decode_label
from densefeed.errors import ConfigError
from densefeed.formats.images import decode_image
from densefeed.loading.files import Files, Role
from densefeed.reader import Reader
from densefeed.samples import Array, Record
from densefeed.storage.tree import Tree


@dataclass(frozen=True, kw_only=True)
class SegmentationReader(Reader):
    """Images with a class for each pixel.

    Attributes:
        orientation: Whether masks match an image as "stored", or turned "upright" by its EXIF tag.
            None decides by comparing the sizes.
    """

    orientation: Literal["stored", "upright"] | None = "stored"

    submission_name: ClassVar[str | None] = None
    """The path of a prediction in the benchmark's layout, with {id} in it."""
    other_result_names: ClassVar[tuple[str, ...]] = ()
    """Other such paths that the benchmark's scorer accepts."""
    submission_palette: ClassVar[bool] = False

    def roles(self) -> dict[str, Role]:
        """An image decodes to uint8 RGB [H,W,3], and a label as `read_label` describes.

        The label's decoder is also given the `Classes`.
        """
        return {"image": Role(decode_image), "label": Role(decode_label, needed="labelled")}

    def read_label(self, files: Files, classes: Classes) -> Array:
        """uint8 [H,W] of classes from 0, with 255 for none. Over 255 classes: uint16 and 65535."""
        label = files.read("label", classes)
        store = files.store
        if isinstance(store, TileStore) and store.scoring:
            return store.scored_part(files.record.files["label"], label, classes.ignore)
        return label

    def scored_label(self, files: Files, classes: Classes) -> Array:
        """The result of `read_label`, with no class where the image has no data."""
        label = self.read_label(files, classes)
        gaps = pixels_without_data(files, "image")
        if gaps is None or gaps.shape != label.shape:  # other sizes are reported on loading
            return label
        return np.where(gaps, label.dtype.type(classes.ignore), label)

    def mask_data(self, files: Files) -> bytes:
        """The bytes of the record's mask file. Empty if the label is drawn from outlines."""
        return files.data("label")

    def label_meaning(self) -> object:
        """The settings that labels are decoded with. Their repr keys the cached statistics."""
        return self.mask_classes()

    def mask_classes(self) -> Classes:
        """The classes, with the values and colours that masks store for them."""
        raise ConfigError(
            "The dataset has no classes. Subclass SegmentationFolderDataModule, which takes them as"
            " a setting, or give its reader mask_classes(self); see docs/extending.md."
        )


def named_alike(tree: Tree, split: str = "", ids: str = ".+", **paths: str) -> Iterator[Record]:
    """A record for each id that has a file in any role.

    `paths` gives each role's path, with {} for the id, as in `image="images/{}.jpg"`. Only the ids
    that match the regular expression `ids` count.
    """
    found: set[str] = set()
    for path in paths.values():
        folder, _, ending = path.partition("/{}")
        found.update(match[1] for match in tree.match(folder, f"({ids}){re.escape(ending)}"))
    for name in sorted(found):
        yield Record(name, {role: path.format(name) for role, path in paths.items()}, split)


def listed_records(tree: Tree, list_path: str, split: str, **paths: str) -> Iterator[Record]:
    """A record for each id in a list file. `paths` are as for `named_alike`."""
    for name in listed_ids(tree, list_path):
        yield Record(name, {role: path.format(name) for role, path in paths.items()}, split)


def listed_ids(tree: Tree, path: str) -> Iterator[str]:
    """The ids in a list file, if it exists. A line is an id, or begins with an image's path."""
    if not tree.find(path):
        return
    for _, line in tree.lines(path):
        name = line.split()[0].replace("\\", "/").rpartition("/")[2]
        yield name.rpartition(".")[0] or name
