"""A user's own images and masks."""

import os
import posixpath
import re
import unicodedata
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from densefeed.datamodules.bands import Bands, BandsReader, ValueRange
from densefeed.datamodules.dataset import ScenePattern
from densefeed.datamodules.labels.class_settings import EXAMPLE
from densefeed.datamodules.segmentation.datasets.exports.base import OTHER_LAYOUTS
from densefeed.datamodules.segmentation.datasets.exports.masks import (
    pair_by_name,
    refuse_empty_val_list,
)
from densefeed.datamodules.segmentation.datasets.exports.module import RecognisingModule
from densefeed.datamodules.segmentation.datasets.exports.reader import ExportReader
from densefeed.datamodules.segmentation.datasets.exports.recognition import Layout
from densefeed.datamodules.segmentation.photos import (
    masks_among,
    masks_below,
    photos_below,
    without_masks,
)
from densefeed.errors import DataError, override, warn
from densefeed.formats.images import IMAGE_SUFFIXES
from densefeed.formats.masks import MASK_SUFFIXES
from densefeed.samples import MOST_CLASSES, Record
from densefeed.settings import Expect, Location
from densefeed.storage.tree import Tree

_SPLITS = {"train": ("train", "training"), "val": ("val", "valid", "validation"), "test": ("test",)}
_FORMS = ("{split}/{kind}", "{kind}/{split}")
_LAYOUT = f"It must hold images/ and masks/, or train/images/ and train/masks/. {OTHER_LAYOUTS}"

Byte = Annotated[int, Expect("a whole number from 0 to 255", lambda n: 0 <= n <= 255)]


@dataclass(frozen=True, kw_only=True)
class SegmentationFolderReader(BandsReader, ExportReader):
    """`images/<name>.jpg` and `masks/<name>.png`, with or without split folders or lists.

    Without `masks`, or in a bare folder, the images are test data.
    """

    def __post_init__(self) -> None:
        vars(self)["mask_suffix"] = re.sub(f"(?i){MASK_SUFFIXES}$", "", self.mask_suffix)

    def has_own_layout(self, tree: Tree) -> bool:
        """Whether the folder has labels in the layout above, and so need be no export."""
        tops = ("", *(f"{name}/" for name in tree.folders() if _split_of(name)))
        folders = any(tree.holds(f"{top}images") and tree.holds(f"{top}masks") for top in tops)
        return folders or bool(self.classes and self.mask_suffix and self._masks_beside(tree, ""))

    def takes_all_as_test(self, tree: Tree) -> bool:
        return _only_photos(tree)

    def labelled_records(self, tree: Tree) -> Iterator[Record]:
        if self.found_export:
            return self.found_export.records(tree, test=False)
        if _only_photos(tree):
            top = _photo_folder(tree)
            pairs = self._pairs(tree, top, top) if self._masks_beside(tree, top) else {}
            named = _by_lists(tree, pairs, True) if pairs else []
            return (Record(name, files, side) for name, (files, side) in named)
        _report_strays(tree)
        return (record for record in self._records(tree, True) if record.split != "test")

    def test_records(self, tree: Tree) -> Iterator[Record]:
        if self.found_export:
            return self.found_export.records(tree, test=True)
        if _only_photos(tree):
            photos = photos_below(tree, _photo_folder(tree), self.mask_suffix)
            return (Record(name, {"image": path}) for name, path in photos.items())
        return (record for record in self._records(tree, False) if record.split == "test")

    def layout_advice(self, tree: Tree, test: bool) -> str:
        if export := self.found_export:
            return f"{tree.root} holds {export}, with no {'test' if test else 'labelled'} photos."
        if not _only_photos(tree) or self._masks_beside(tree, _photo_folder(tree)):
            return ""
        images = tree.below(_photo_folder(tree), IMAGE_SUFFIXES)
        for name, added in () if test else masks_among(images).items():
            return (
                f"{tree.root / images[name]} is named like the mask of the photo beside it. For"
                f" such pairs, set {override('dataset.mask_suffix', added)}; for photos alone,"
                " use mode=test."
            )
        if test:
            return f"{tree.root} has no images. {_LAYOUT}"
        or_test = "For photos without masks, use mode=test."
        return f"{tree.root} has no folder named masks. {_LAYOUT} {or_test}"

    def _records(self, tree: Tree, speak: bool) -> Iterator[Record]:
        folders = _split_folders(tree)
        for split, (images, masks) in folders.items():
            others = tuple(f"{top}/" for top, _ in folders.values() if top.startswith(f"{images}/"))
            pairs = self._pairs(tree, images, masks)
            pairs = {
                n: files for n, files in pairs.items() if not files["image"].startswith(others)
            }
            if split:
                named = [(f"{split}/{name}", (files, split)) for name, files in pairs.items()]
            else:
                named = _by_lists(tree, pairs, speak)
            for name, (files, side) in named:
                yield Record(name, {"image": files["image"]} if side == "test" else files, side)

    def _masks_beside(self, tree: Tree, images: str) -> bool:
        suffix = self.mask_suffix
        return (
            bool(suffix)
            and suffix in masks_among(tree.below(images, IMAGE_SUFFIXES), suffix).values()
        )

    def _pairs(self, tree: Tree, images: str, masks: str) -> dict[str, dict[str, str]]:
        if not tree.holds(masks) and self._masks_beside(tree, images):
            masks = images
        photos = tree.below(images, IMAGE_SUFFIXES)
        labels = masks_below(tree, masks, self.mask_suffix, photos)
        if masks == images:
            photos = {n: path for n, path in photos.items() if not n.endswith(self.mask_suffix)}
        if not photos.keys() <= labels.keys():  # what has a mask of its own is a photo
            kept = without_masks(tree, photos, self.mask_suffix)
            photos = {n: path for n, path in photos.items() if n in kept or n in labels}
        pairs = pair_by_name(tree, images, masks, self.mask_suffix, photos, labels)
        return {name: {"image": image, "label": label} for name, (image, label) in pairs.items()}


@dataclass(kw_only=True, eq=False)
class SegmentationFolderDataModule(RecognisingModule):
    """A user's own images and masks.

    Attributes:
        classes: Each a name, or a mapping with its `name`, and the `value` (or a list of them) or
            `color` that masks store. Values default to counting from `first_value`. With none,
            they are the export's, or else the values that the masks hold.
        layout: How to read a folder that fits several layouts.
        annotations: The COCO files or YOLO settings to read, where there are rivals; * is any text.
        box_labels: What an object with a box and no outline becomes.
        crowds: Whether COCO annotations with `iscrowd` are objects ("fill") or unlabelled
            ("ignore"). By default the file must show which is meant.
        images: The folder of photos, as a path from the root or from each split's folder.
        masks: The folder of masks, likewise.
        jpeg_masks: Whether to read masks that are JPEGs, by the nearest value or colour.
        manifest: A table that lists the samples, with a column for each role, in any layout.
        ignore_values: What masks store for unlabelled pixels; by default 255, or 65535 with
            over 255 classes.
        mask_suffix: What a mask's name adds to its image's, such as "_mask". With it, masks may
            lie beside their images.
        palette_masks: Whether a palette mask's "index" or "color" is the label.
        transparent: The class of a mask's see-through pixels, or "ignore".
        orientation: Whether masks lie on a photo as "stored", or turned "upright" by its EXIF tag.
        scene_pattern: A regular expression that finds a sample's scene in its id.
        bands: Those that become red, green and blue, or one for grey. They count from 0.
        value_range: The stored values that become 0 and 255.
    """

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
    orientation: Literal["stored", "upright"] | None = None
    scene_pattern: ScenePattern | None = None
    bands: Bands | None = None
    value_range: ValueRange | None = None

    reader_class = SegmentationFolderReader


def _photo_folder(tree: Tree) -> str:
    return "images" if tree.holds("images") else ""


def _only_photos(tree: Tree) -> bool:
    """Whether it has no masks, and neither split folders nor a test list that choose photos."""
    folders = (places for form in _FORMS for places in _folders_in_form(tree, form).values())
    return not (tree.holds("masks") or "test" in _split_lists(tree) or any(folders))


def _split_of(name: str) -> str | None:
    return next((split for split, names in _SPLITS.items() if name.lower() in names), None)


def _folders_in_form(tree: Tree, form: str) -> dict[str, list[tuple[str, str]]]:
    """For each split, its image folders of this form, each with its mask folder."""
    names = tree.folders("images" if form.startswith("{kind}") else "")
    return {
        split: [
            (form.format(split=name, kind="images"), form.format(split=name, kind="masks"))
            for name in names
            if _split_of(name) == split and tree.holds(form.format(split=name, kind="images"))
        ]
        for split in _SPLITS
    }


def _split_lists(tree: Tree) -> dict[str, str]:
    """The path of each split's list, such as val.txt."""
    lists: dict[str, str] = {}
    for name, path in tree.by_stem("", r"\.txt").items():
        if (split := _split_of(name)) and lists.setdefault(split, path) != path:
            raise DataError(f"{tree.root} holds both {lists[split]} and {path}. Keep one.")
    return {split: lists[split] for split in _SPLITS if split in lists}


def _split_folders(tree: Tree) -> dict[str, tuple[str, str]]:
    """The image and mask folders of each split, or of "" if there are no split folders."""
    for form in _FORMS:
        found: dict[str, tuple[str, str]] = {}
        for split, places in _folders_in_form(tree, form).items():
            if len(places) > 1:
                raise DataError(
                    f"{tree.root} holds both {places[0][0]} and {places[1][0]}. Keep one."
                    f" {OTHER_LAYOUTS}"
                )
            if places:
                found[split] = places[0]
        if "train" in found and "val" not in found:
            found[""] = found.pop("train")  # nothing is held out, so the seeded split applies
        elif found.keys() == {"test"}:
            found[""] = ("images", "masks")
        if found:
            return found
    if not tree.holds("images"):
        raise DataError(f"{tree.root} has no folder named images. {_LAYOUT}")
    return {"": ("images", "masks")}


def _report_strays(tree: Tree) -> None:
    """Reports the images outside the split folders. Labelled ones may be a lost validation set."""
    folders = _split_folders(tree)
    used = tuple(f"{images}/" for images, _ in folders.values())
    if "images/" in used:
        return
    tops = ["images", *(f"{name}/images" for name in tree.folders())]
    paths = (path for top in tops for path in tree.below(top, IMAGE_SUFFIXES).values())
    if not (strays := [path for path in paths if not path.startswith(used)]):
        return
    for folder in sorted({posixpath.dirname(path) for path in strays}):
        masks = re.sub(r"(?<![^/])images(?![^/])", "masks", folder, count=1)
        if "val" not in folders and any(tree.match(masks, f".+{MASK_SUFFIXES}")):
            raise DataError(
                f"{tree.root / folder} holds labelled images of no split, and there is no"
                " validation folder. To validate on them, rename their split's folder to val."
                f" {OTHER_LAYOUTS}"
            )
    warn(
        f"{len(strays)} images in {tree.root} are in no split's folder, and unused, such as"
        f" {strays[0]}."
    )


def _by_lists(
    tree: Tree, pairs: dict[str, dict[str, str]], speak: bool
) -> list[tuple[str, tuple[dict[str, str], str]]]:
    """Each pair with its split, by train.txt, val.txt and test.txt where they exist."""
    chosen: dict[str, tuple[dict[str, str], str]] = {}
    again = []  # in both train and val, which the index reports
    lists = _split_lists(tree)
    for split, path in lists.items():
        for number, line in tree.lines(path):
            name = _listed_name(line, pairs)
            if split == "val" and name in chosen and chosen[name][1] == "train":
                again.append((name, (chosen[name][0], split)))
                continue
            if chosen.get(name, (None, split))[1] != split:
                raise DataError(
                    f"{tree.root / path} line {number} lists {name}, which"
                    f" {lists[chosen[name][1]]} lists too. Keep it in one."
                )
            absent = {"image": f"images/{name}.jpg", "label": f"masks/{name}.png"}
            chosen[name] = (pairs.get(name, absent), split)
    splits = {split for _, split in chosen.values()}
    rest = [name for name in pairs if name not in chosen]
    if rest and speak:
        refuse_empty_val_list(tree, "", rest[0])
    if "train" not in splits:  # whatever no list names is for training
        chosen |= {name: (pairs[name], "train") for name in rest}
    elif rest and speak:
        warn(f"{len(rest)} images in {tree.root} are in no list, and unused, such as {rest[0]}.")
    if "val" not in splits and not again:
        chosen = {
            name: (files, "test" if s == "test" else "") for name, (files, s) in chosen.items()
        }
    return [*chosen.items(), *again]


def _listed_name(line: str, known: Container[str]) -> str:
    """The sample that a line means: its name or its image's path, perhaps before other columns."""
    line = unicodedata.normalize("NFC", line).replace("\\", "/")
    names = [
        name
        for text in (line, re.split(r"[\s,]", line)[0])
        for below in (text, f"/{text}".partition("/images/")[2] or text.removeprefix("./"))
        for name in (below, os.path.splitext(below)[0])
    ]
    return next((name for name in names if name in known), names[-1])
