"""Exports whose labels are mask files: Roboflow's, CVAT's and mmsegmentation's."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self, TypeAlias

from densefeed.catalog.splits import split_named
from densefeed.datamodules.segmentation.datasets.exports.base import (
    OTHER_LAYOUTS,
    Export,
    Sample,
    Search,
    posix,
    read,
    split_off,
    stem,
)
from densefeed.datamodules.segmentation.image_files import masks_among, masks_below
from densefeed.errors import DataError, counted, override, warn
from densefeed.formats.images import IMAGE_SUFFIXES
from densefeed.formats.masks import MASK_SUFFIXES
from densefeed.formats.table import column_key, decode_table
from densefeed.storage.text import clean_name
from densefeed.storage.tree import Tree

MASK_SETTINGS = (
    *("first_value", "ignore_colors", "mask_suffix", "palette_masks", "transparent", "jpeg_masks"),
)

Pairs: TypeAlias = dict[str, tuple[str, str]]
"""The paths of an image and its mask, keyed by the sample's name."""

_JPEG, _ROBOFLOW_CLASSES = r"\.(?:jpe?g|jfif)", "_classes.csv"
_LOSSLESS = MASK_SUFFIXES.replace("|jpe?g", "")
_CVAT_CLASS = re.compile(r"(.+?)\s*:\s*(\d+)\s*,\s*(\d+)\s*,\s*(\d+)\s*(:.*)?")


@dataclass(frozen=True, eq=False)
class Masks(Export):
    """Images under the folder `images`. Their masks are under `masks`, named with `suffix`."""

    images: str = ""
    masks: str = ""
    suffix: str = ""

    settings: ClassVar[tuple[str, ...]] = MASK_SETTINGS
    lists: ClassVar[tuple[str, ...]] = ("", "splits")
    """The folders that may hold split lists such as train.txt."""

    def samples(self, tree: Tree) -> Iterator[Sample]:
        pairs = self._pairs(tree)
        for path, listed in self._by_lists(tree, pairs):
            name, split = split_off(path)
            absent = absent_pair(self.images, self.masks, self.suffix, path)
            yield Sample(name, *pairs.get(path, absent), listed or split)

    def _pairs(self, tree: Tree) -> Pairs:
        return pair_by_name(tree, self.images, self.masks, self.suffix, *self._files(tree))

    def _files(self, tree: Tree) -> tuple[dict[str, str], dict[str, str]]:
        image_paths = tree.below(self.images, IMAGE_SUFFIXES)
        return image_paths, masks_below(tree, self.masks, self.suffix, image_paths)

    def _by_lists(self, tree: Tree, pairs: Pairs) -> list[tuple[str, str]]:
        """Each sample's name, with the split of the list that names it, if there is one."""
        known = pairs.keys()
        by_image = {image_path: name for name, (image_path, _) in pairs.items()}
        listed: list[tuple[str, str]] = []
        for folder in self.lists:
            for title, path in tree.by_stem(folder, r"\.txt").items():
                if not (split := split_named(title)):
                    continue
                for _, line in tree.lines(path):
                    name = posix(line)
                    # A line is a sample's name, or the path of its image.
                    below = name.removeprefix(f"{self.images}/")
                    matches = (n for n in (name, below, stem(below)) if n in known)
                    listed.append((next(matches, by_image.get(name, name)), split))
        rest = sorted(known - {name for name, _ in listed})
        if not rest:
            return listed
        for folder in self.lists:
            refuse_empty_val_list(tree, folder, rest[0])
        if any(split == "train" for _, split in listed):
            unused = counted(len(rest), "unused image")
            warn(f"{tree.root} has {unused} in no list, such as {rest[0]}.")
            return listed
        return [*listed, *((name, "") for name in rest)]


class MasksBeside(Masks):
    """Masks that share a folder with their images, as Roboflow exports them.

    `files` holds an example mask for each suffix found, and then Roboflow's class tables.
    """

    name, title = "beside", "masks beside their images"

    @classmethod
    def find(cls, search: Search) -> Self | None:
        tree = search.tree
        found: dict[str, str] = {}  # an example of a mask for each suffix
        suffix = search.settings.mask_suffix
        kinds = re.escape(suffix) + MASK_SUFFIXES if suffix else _LOSSLESS
        for folder in search.folders:
            if not any(tree.match(folder, f".+{kinds}")):
                continue
            jpegs, others = _by_name(tree, folder, _JPEG), _by_name(tree, folder, kinds)
            if suffix:
                if paired := others.keys() & _by_name(tree, folder, IMAGE_SUFFIXES):
                    found[suffix] = others[min(paired)]
                continue
            images = _by_name(tree, folder, IMAGE_SUFFIXES) | others
            found = {added: images[name] for name, added in masks_among(images).items()} | found
            paired = jpegs.keys() & others
            if 2 * len(paired) > len(jpegs):  # most JPEGs have a lossless file of the same name
                found[""] = others[min(paired)]
        if not found:
            return None
        tables = filter(tree.find, (posixpath.join(f, _ROBOFLOW_CLASSES) for f in search.folders))
        top = "images" if all(path.startswith("images/") for path in found.values()) else ""
        return cls([*found.values(), *tables], top, top, next(iter(found)))

    def opened(self, search: Search) -> Self:
        masks = [path for path in self.files if not path.endswith(_ROBOFLOW_CLASSES)]
        if len(masks) > 1:
            raise DataError(
                f"{search.tree.root} has masks of several kinds, such as {' and '.join(masks)}."
                " Give the suffix of the masks to use, as in"
                f" {override('dataset.mask_suffix', self.suffix or '_mask')}. {OTHER_LAYOUTS}"
            )
        return self

    def classes(self, search: Search) -> list[dict[str, Any]]:
        tables = {path: _roboflow_classes(search.tree, path) for path in self.files[1:]}
        for path, classes in tables.items():
            if classes != tables[self.files[1]]:
                raise DataError(
                    f"{search.tree.root / path} has other classes than {self.files[1]}. Export all"
                    " the splits together."
                )
        return next(iter(tables.values()), [])

    def _files(self, tree: Tree) -> tuple[dict[str, str], dict[str, str]]:
        if not self.suffix:
            return tree.below(self.images, _JPEG), tree.below(self.masks, _LOSSLESS)
        image_paths, labels = super()._files(tree)
        others = masks_among(image_paths).keys() - labels.keys()
        kept = (name for name in image_paths if not (name in others or name.endswith(self.suffix)))
        return {name: image_paths[name] for name in kept}, labels

    def __str__(self) -> str:
        return f"Roboflow's masks ({self.files[1]})" if self.files[1:] else super().__str__()


class Mmseg(Masks):
    name, title = "mmseg", "mmsegmentation's folders"

    @classmethod
    def find(cls, search: Search) -> Self | None:
        tree = search.tree
        for images, masks in (("img_dir", "ann_dir"), ("images", "annotations")):
            folders = (f for f in search.folders if f.partition("/")[0] == masks)
            has_masks = (any(tree.match(f, rf".+(?:{MASK_SUFFIXES}|\.npy)")) for f in folders)
            if tree.holds(images) and any(has_masks):
                return cls([images, masks], images, masks, search.settings.mask_suffix)
        return None

    def opened(self, search: Search) -> Self:
        return replace(self, suffix=self.suffix or added_suffix(*self._files(search.tree)))


class Cvat(Masks):
    name, title = "cvat", "CVAT's masks"
    lists = ("ImageSets/Segmentation",)

    @classmethod
    def find(cls, search: Search) -> Self | None:
        if not all(map(search.tree.holds, files := ("labelmap.txt", "SegmentationClass"))):
            return None
        return cls(files, "JPEGImages", "SegmentationClass", search.settings.mask_suffix)

    def classes(self, search: Search) -> list[dict[str, Any]]:
        classes = []
        for number, line in search.tree.lines("labelmap.txt"):
            if line.startswith("#"):
                continue
            found = _CVAT_CLASS.fullmatch(line)
            if not found or max(map(int, found.groups()[1:4])) > 255:
                raise DataError(
                    f"{search.tree.root / 'labelmap.txt'} line {number} is {line!r}. Write a class"
                    " as its name and its colour, such as road:128,64,128::"
                )
            classes.append({"name": found[1], "color": tuple(map(int, found.groups()[1:4]))})
        return classes


def pair_by_name(
    tree: Tree,
    images: str,
    masks: str,
    suffix: str,
    image_paths: dict[str, str],
    labels: dict[str, str],
) -> Pairs:
    """Pair the `image_paths` in the folder `images` with the `labels` in `masks`, sorted by name.

    A file that is absent gets the path that it should have, so that the index reports it.
    """
    unmatched = image_paths and not image_paths.keys() & labels.keys()
    if unmatched and (found := tree.below(masks, MASK_SUFFIXES)):
        raise DataError(
            f"No mask in {tree.root / masks} is named like an image: there are"
            f" {posixpath.basename(min(found.values()))} and"
            f" {posixpath.basename(min(image_paths.values()))}. Name them alike, or give the"
            f" suffix of the masks' names as dataset.mask_suffix. {OTHER_LAYOUTS}"
        )
    pairs = {}
    for name in sorted(image_paths.keys() | labels.keys()):
        image_path, label = absent_pair(images, masks, suffix, name)
        pairs[name] = image_paths.get(name, image_path), labels.get(name, label)
    return pairs


def refuse_empty_val_list(tree: Tree, folder: str, unlisted: str) -> None:
    """Stop if `folder` has an empty val list, which should perhaps name the `unlisted` sample."""
    for title, path in tree.by_stem(folder, r"\.txt").items():
        if split_named(title) == "val" and not tree.lines(path):
            raise DataError(
                f"{tree.root / path} is empty, and no list has {unlisted}. List the validation"
                " samples there, or delete the file to validate on a share of the training samples."
            )


def absent_pair(images: str, masks: str, suffix: str, name: str) -> tuple[str, str]:
    return posixpath.join(images, f"{name}.jpg"), posixpath.join(masks, f"{name}{suffix}.png")


def added_suffix(image_paths: dict[str, str], labels: dict[str, str]) -> str:
    """A suffix such as _mask, if the names pair up only with that one. Otherwise it is empty."""
    if image_paths.keys() & labels.keys():
        return ""
    added = set(masks_among(image_paths | labels).values())
    return added.pop() if len(added) == 1 else ""


def _by_name(tree: Tree, folder: str, suffixes: str) -> dict[str, str]:
    """Like `tree.by_stem`, but an image and a mask of one name are not noted as ambiguous."""
    return {m[1]: posixpath.join(folder, m[0]) for m in tree.match(folder, f"(.+){suffixes}")}


def _roboflow_classes(tree: Tree, path: str) -> list[dict[str, Any]]:
    def columns(row: list[str]) -> list[int]:
        keys = list(map(column_key, row))
        return [keys.index(key) for key in ("pixelvalue", "class") if key in keys]

    data, name = read(tree, path)
    header, rows = decode_table(
        data, name, lambda r: len(columns(r)) == 2, "with Pixel Value, Class"
    )
    values: dict[str, set[int]] = {}
    for number, row in rows:
        value, title = (row[column] for column in columns(header))
        if not title or not (whole := re.fullmatch(r"(\d{1,9})([.,]0)?", value)):
            raise DataError(f"{name} line {number} is not a class. Write it like `1, road`.")
        values.setdefault(clean_name(title), set()).add(int(whole[1]))
    ordered = sorted(values.items(), key=lambda each: min(each[1]))
    return [{"name": title, "value": sorted(numbers)} for title, numbers in ordered]
