"""The plain layout of a user's folder: `images/` and `masks/`, with split folders or lists."""

import os
import posixpath
import re
import unicodedata
from collections.abc import Container, Iterator
from dataclasses import dataclass
from typing import Self

from densefeed.catalog.splits import by_split, whole_split_named
from densefeed.datamodules.segmentation import image_files
from densefeed.datamodules.segmentation.datasets.exports.base import OTHER_LAYOUTS, Export, Search
from densefeed.datamodules.segmentation.datasets.exports.masks import (
    MASK_SETTINGS,
    pair_by_name,
    refuse_empty_val_list,
)
from densefeed.errors import DataError, override, warn
from densefeed.formats.images import IMAGE_SUFFIXES
from densefeed.formats.masks import MASK_SUFFIXES
from densefeed.samples import Record
from densefeed.storage.tree import Tree

_ADVICE = f"It must hold images/ and masks/, or train/images/ and train/masks/. {OTHER_LAYOUTS}"


@dataclass(frozen=True, eq=False)
class PlainFolders(Export):
    """This layout is also read when none is recognised, as in a folder with only images."""

    suffix: str

    name, title, settings = "folders", "folders of images and of masks", MASK_SETTINGS

    @classmethod
    def find(cls, search: Search) -> Self | None:
        tree, export = search.tree, cls((), search.settings.mask_suffix)
        tops = ["", *(f"{name}/" for name in _split_names(tree, ""))]
        if any(tree.holds(f"{top}images") and tree.holds(f"{top}masks") for top in tops):
            return export
        return export if search.settings.classes and export._has_masks_beside(tree, "") else None

    def records(self, tree: Tree, test: bool) -> list[Record]:
        if not only_images(tree):
            if not test:
                _report_unused_images(tree)
            records = self._in_splits(tree, report=not test)
            return [record for record in records if (record.split == "test") == test]
        top = _image_folder(tree)
        if test:
            image_paths = image_files.images_below(tree, top, self.suffix)
            return [Record(name, {"image": path}) for name, path in image_paths.items()]
        if self._has_masks_beside(tree, top) and (pairs := self._pairs(tree, top, top)):
            return _by_lists(tree, pairs, report=True)
        return []

    def advice(self, tree: Tree, test: bool) -> str:
        if not only_images(tree) or self._has_masks_beside(tree, _image_folder(tree)):
            return ""
        if test:
            return f"{tree.root} has no images. {_ADVICE}"
        images = tree.below(_image_folder(tree), IMAGE_SUFFIXES)
        if masks := image_files.masks_among(images):
            name, added = next(iter(masks.items()))
            return (
                f"{tree.root / images[name]} is named like the mask of the image beside it. For"
                f" such pairs, set {override('dataset.mask_suffix', added)}; for images alone, use"
                " mode=test."
            )
        or_test = "For images without masks, use mode=test."
        return f"{tree.root} has no folder named masks. {_ADVICE} {or_test}"

    def __str__(self) -> str:
        return self.title

    def _has_masks_beside(self, tree: Tree, images: str) -> bool:
        """Whether the folder `images` also holds masks, whose names end in the suffix."""
        if not self.suffix:
            return False
        masks = image_files.masks_among(tree.below(images, IMAGE_SUFFIXES), self.suffix)
        return self.suffix in masks.values()

    def _in_splits(self, tree: Tree, report: bool) -> Iterator[Record]:
        folders = _image_folders(tree)
        for split, images in folders.items():
            # images/test/ may lie among the labelled samples in images/.
            nested = tuple(f"{top}/" for top in folders.values() if top.startswith(f"{images}/"))
            pairs = self._pairs(tree, images, _masks_of(images))
            pairs = {n: pair for n, pair in pairs.items() if not pair["image"].startswith(nested)}
            if split:
                yield from (Record(f"{split}/{n}", pair, split) for n, pair in pairs.items())
            else:
                yield from _by_lists(tree, pairs, report)

    def _pairs(self, tree: Tree, images: str, masks: str) -> dict[str, dict[str, str]]:
        """Each sample's files by role, keyed by the sample's name."""
        if not tree.holds(masks) and self._has_masks_beside(tree, images):
            masks = images
        paths = tree.below(images, IMAGE_SUFFIXES)
        labels = image_files.masks_below(tree, masks, self.suffix, paths)
        if masks == images:
            paths = {name: path for name, path in paths.items() if not name.endswith(self.suffix)}
        if not paths.keys() <= labels.keys():
            # Files that are named like masks are left out, unless they have a mask themselves.
            kept = image_files.without_masks(tree, paths, self.suffix)
            paths = {name: path for name, path in paths.items() if name in kept or name in labels}
        pairs = pair_by_name(tree, images, masks, self.suffix, paths, labels)
        return {name: {"image": image, "label": label} for name, (image, label) in pairs.items()}


def only_images(tree: Tree) -> bool:
    """Whether the folder has no `masks` folder, no split folders and no test list."""
    return not (tree.holds("masks") or "test" in _split_lists(tree) or _split_folders(tree))


def _image_folder(tree: Tree) -> str:
    return "images" if tree.holds("images") else ""


def _masks_of(images: str) -> str:
    """The path with its first folder `images` replaced by `masks`."""
    return re.sub(r"(?<![^/])images(?![^/])", "masks", images, count=1)


def _split_lists(tree: Tree) -> dict[str, str]:
    """The path of each split's list, such as val.txt."""
    return by_split(tree.root, tree.by_stem("", r"\.txt"))


def _split_names(tree: Tree, folder: str) -> list[str]:
    return [name for name in tree.folders(folder) if whole_split_named(name)]


def _split_folders(tree: Tree) -> dict[str, str]:
    """The folders of images such as val/images, or else images/val, by their splits' names."""
    names = [name for name in _split_names(tree, "") if tree.holds(f"{name}/images")]
    if names:
        return {name: f"{name}/images" for name in names}
    return {name: f"images/{name}" for name in _split_names(tree, "images")}


def _image_folders(tree: Tree) -> dict[str, str]:
    """Each split's folder of images.

    The key "" marks a folder that has yet to be divided, by split lists or by the seeded split.
    """
    folders = by_split(tree.root, _split_folders(tree))
    if not folders and not tree.holds("images"):
        raise DataError(f"{tree.root} has no folder named images. {_ADVICE}")
    if folders.keys() <= {"test"}:
        folders[""] = "images"
    elif "val" not in folders:
        folders[""] = folders.pop("train")
    return folders


def _report_unused_images(tree: Tree) -> None:
    """Report images outside the split folders. Labelled ones may be a misnamed validation set."""
    folders = _image_folders(tree)
    used = tuple(f"{images}/" for images in folders.values())
    if "images/" in used:
        return
    tops = ["images", *(f"{name}/images" for name in tree.folders())]
    paths = (path for top in tops for path in tree.below(top, IMAGE_SUFFIXES).values())
    if not (unused := [path for path in paths if not path.startswith(used)]):
        return
    for folder in sorted({posixpath.dirname(path) for path in unused}):
        if "val" not in folders and any(tree.match(_masks_of(folder), f".+{MASK_SUFFIXES}")):
            raise DataError(
                f"{tree.root / folder} holds labelled images of no split, and there is no"
                " validation folder. To validate on them, rename their split's folder to val."
                f" {OTHER_LAYOUTS}"
            )
    warn(
        f"{len(unused)} images in {tree.root} are in no split's folder, and unused, such as"
        f" {unused[0]}."
    )


def _by_lists(tree: Tree, pairs: dict[str, dict[str, str]], report: bool) -> list[Record]:
    """The pairs as records, with their splits from train.txt, val.txt and test.txt if present.

    `report` says whether to warn of samples that are in no list.
    """
    records: dict[str, Record] = {}
    in_both = []  # These are listed for both train and val. The index reports them.
    lists = _split_lists(tree)
    for split, path in lists.items():
        for number, line in tree.lines(path):
            name = _listed_name(line, pairs)
            absent = {"image": f"images/{name}.jpg", "label": f"masks/{name}.png"}
            record = records.setdefault(name, Record(name, pairs.get(name, absent), split))
            if (record.split, split) == ("train", "val"):
                in_both.append(record._replace(split="val"))
            elif record.split != split:
                raise DataError(
                    f"{tree.root / path} line {number} lists {name}, which"
                    f" {lists[record.split]} lists too. Keep it in one."
                )
    splits = {record.split for record in records.values()}
    rest = [name for name in pairs if name not in records]
    if rest and report:
        refuse_empty_val_list(tree, "", rest[0])
    if "train" not in splits:  # unlisted samples are then training data
        records |= {name: Record(name, pairs[name], "train") for name in rest}
    elif rest and report:
        warn(f"{len(rest)} images in {tree.root} are in no list, and unused, such as {rest[0]}.")
    if "val" not in splits and not in_both:  # the seeded split then applies
        return [r if r.split == "test" else r._replace(split="") for r in records.values()]
    return [*records.values(), *in_both]


def _listed_name(line: str, known: Container[str]) -> str:
    """The sample that a line names. The line starts with its name or with its image's path."""
    line = unicodedata.normalize("NFC", line).replace("\\", "/")
    names = [
        name
        for text in (line, re.split(r"[\s,]", line)[0])
        for below in (text, f"/{text}".partition("/images/")[2] or text.removeprefix("./"))
        for name in (below, os.path.splitext(below)[0])
    ]
    return next((name for name in names if name in known), names[-1])
