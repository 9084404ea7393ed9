"""A user's own images and masks."""

import os
import posixpath
import re
import unicodedata
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

from PIL import ImageColor

from densefeed.datamodules.segmentation.base import (
    SegmentationDataModule,
    images_below,
    masks_among,
    photos_below,
    without_masks,
)
from densefeed.datamodules.segmentation.classes import Classes, Color, voc_palette
from densefeed.datamodules.splits import Split
from densefeed.errors import DataError, suggest, warn
from densefeed.formats.masks import MASK_SUFFIXES, read_mask
from densefeed.loading.tree import Tree
from densefeed.samples import IGNORE, Record
from densefeed.settings import Expect, SettingError

_SPLITS = {"train": ("train", "training"), "val": ("val", "valid", "validation"), "test": ("test",)}
_EXAMPLE = "[background,road], or [{name:road,value:7},{name:car,color:[0,0,142]}]"
_LAYOUT = "It must hold images/ and masks/, or train/images/ and train/masks/."

Byte = Annotated[int, Expect("a whole number from 0 to 255", lambda n: 0 <= n <= 255)]


@dataclass(kw_only=True, eq=False)
class SegmentationFolderDataModule(SegmentationDataModule):
    """`images/<name>.jpg` and `masks/<name>.png`, with or without split folders or lists.

    Without `masks`, or in a bare folder, the images are test data.

    Attributes:
        classes: Each a name, or a mapping with its `name`, and the `value` (or a list of them) or
            `color` that masks store. Values default to counting from `first_value`.
        ignore_values: What masks store for unlabelled pixels; by default 255.
        mask_suffix: What a mask's name adds to its image's, such as "_mask". With it, masks may
            lie beside their images.
        palette_masks: Whether a palette mask's "index" or "color" is the label.
        transparent: The class of a mask's see-through pixels, or "ignore".
        orientation: Whether masks lie on a photo as "stored", or turned "upright" by its EXIF tag.
    """

    classes: Annotated[
        Sequence[str | Mapping[str, Any]],
        Expect(
            f"a list of 2 to 255 classes, any background included, such as {_EXAMPLE}",
            lambda c: 1 < len(c) <= IGNORE,
        ),
    ]
    first_value: int = 0
    ignore_values: Sequence[int] | None = None
    ignore_colors: Sequence[tuple[Byte, Byte, Byte]] = ()
    mask_suffix: str = ""
    palette_masks: Literal["index", "color"] | None = None
    transparent: str | None = None
    orientation: Literal["stored", "upright"] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.mask_suffix = re.sub(f"(?i){MASK_SUFFIXES}$", "", self.mask_suffix)
        self._classes  # noqa: B018  (so that a mistake in them is reported now)

    def _pipeline_settings(self) -> dict[str, Any]:
        classes = replace(self._classes, first_mask=self._first_mask())
        return super()._pipeline_settings() | {"orientation": self.orientation, "classes": classes}

    def _first_mask(self) -> tuple[str, bytes] | None:
        """One fixed file to compare palettes with, so that the order of reading plays no part."""
        for record in () if self.palette_masks or self.mode == "test" else self._division.index:
            with suppress(DataError):  # reported with its sample
                palette = read_mask(path := record.path("label")).palette
                return path, (voc_palette() if palette is None else palette).tobytes()
        return None

    def _make_classes(self) -> Classes:
        entries = [{"name": e} if isinstance(e, str) else dict(e) for e in self.classes]
        by_value: dict[Any, int] = {}
        by_color: dict[Any, int] = {}
        colors = [(r, g, b) for r, g, b in voc_palette()[: len(entries)].tolist()]
        for number, entry in enumerate(entries):
            if not isinstance(entry.get("name"), str) or entry.keys() - {"name", "value", "color"}:
                raise self._refusal(f"has the entry {entry}, but takes a name, a value and a color")
            values = entry.get("value", self.first_value + number)
            for value in values if isinstance(values, list | tuple) else [values]:
                if type(value) is not int:
                    raise self._refusal(f"gives {entry['name']} {value!r}, not a whole number")
                self._claim(by_value, value, number)
            if "color" in entry:
                colors[number] = self._color(entry)
                self._claim(by_color, colors[number], number)
        explicit = self.first_value != 0 or any("value" in entry for entry in entries)
        if self.first_value in (self.ignore_values or ()) and "value" not in entries[0]:
            problem = (
                f"holds {self.first_value}, which is also the value of {entries[0]['name']}. If"
                f" the classes count from the next, set dataset.first_value={self.first_value + 1}."
            )
            raise SettingError(type(self).__name__, "ignore_values", problem)
        for value in self.ignore_values or ():
            self._claim(by_value, value, IGNORE)
        for color in self.ignore_colors:
            self._claim(by_color, color, IGNORE)
        if self.ignore_values is None:
            by_value.setdefault(IGNORE, IGNORE)
        only_colors = not explicit and all("color" in entry for entry in entries)
        names = [entry["name"] for entry in entries]
        if twice := [name for name in names if names.count(name) > 1]:
            raise self._refusal(
                f"names {twice[0]} twice. Give each class a name of its own; only values that mean"
                " the same class belong in one entry's list"
            )
        return Classes(
            names,
            by_value,
            colors,
            by_color,
            self.palette_masks,
            self._transparent_class(names),
            open_binary=len(names) == 2 and not explicit and self.ignore_values is None,
            colors_first=only_colors,
            from_settings=True,
        )

    def _claim(self, owners: dict[Any, int], stored: Any, number: int) -> None:
        if owners.setdefault(stored, number) != number:
            raise self._refusal(f"gives {stored} two meanings, counting those that are ignored")

    def _color(self, entry: Mapping[str, Any]) -> Color:
        color = entry["color"]
        try:
            red, green, blue = (
                ImageColor.getrgb(color)[:3] if isinstance(color, str) else bytes(list(color))
            )
        except (ValueError, TypeError):
            raise self._refusal(f"gives {entry['name']} the color {color!r}") from None
        return red, green, blue

    def _refusal(self, problem: str) -> SettingError:
        return SettingError(type(self).__name__, "classes", f"{problem}. Write it as {_EXAMPLE}.")

    def _transparent_class(self, names: list[str]) -> int | None:
        choices = {"ignore": IGNORE} | {name: number for number, name in enumerate(names)}
        if self.transparent is not None and self.transparent not in choices:
            problem = (
                f"is {self.transparent}, which is no class. {suggest(self.transparent, choices)}"
            )
            raise SettingError(type(self).__name__, "transparent", problem)
        return choices.get(self.transparent or "")

    def labelled_records(self, tree: Tree) -> Iterator[Record]:
        if _only_photos(tree):
            top = _photo_folder(tree)
            pairs = self._pairs(tree, top, top) if self._masks_beside(tree, top) else {}
            named = _by_lists(tree, pairs, True) if pairs else []
            return (Record(name, files, side) for name, (files, side) in named)
        _warn_of_strays(tree)
        return (record for record in self._records(tree, True) if record.split != "test")

    def test_records(self, tree: Tree) -> Iterator[Record]:
        if _only_photos(tree):
            photos = photos_below(tree, _photo_folder(tree), self.mask_suffix)
            return (Record(name, {"image": path}) for name, path in photos.items())
        return (record for record in self._records(tree, False) if record.split == "test")

    def _empty_advice(self, split: Split) -> str:
        tree = Tree(self._folder)
        if not _only_photos(tree) or self._masks_beside(tree, _photo_folder(tree)):
            return super()._empty_advice(split)
        images = images_below(tree, _photo_folder(tree))
        for name, added in masks_among(images).items() if split != "test" else ():
            return (
                f"{tree.root / images[name]} is named like the mask of the photo beside it. For"
                f" such pairs, set dataset.mask_suffix={added}; for photos alone, use mode=test."
            )
        test = " For photos without masks, use mode=test." if split != "test" else ""
        lacking = "folder named masks" if test else "images"
        return f"{self._folder} has no {lacking}. {_LAYOUT}{test}"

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
        return bool(suffix) and suffix in masks_among(images_below(tree, images), suffix).values()

    def _pairs(self, tree: Tree, images: str, masks: str) -> dict[str, dict[str, str]]:
        if not tree.holds(masks) and self._masks_beside(tree, images):
            masks = images
        photos = images_below(tree, images)
        labels = images_below(tree, masks, re.escape(self.mask_suffix) + MASK_SUFFIXES)
        if masks == images:
            photos = {n: path for n, path in photos.items() if not n.endswith(self.mask_suffix)}
        if not photos.keys() <= labels.keys():  # what has a mask of its own is a photo
            kept = without_masks(tree, photos, self.mask_suffix)
            photos = {n: path for n, path in photos.items() if n in kept or n in labels}
        unmatched = photos and not photos.keys() & labels.keys()
        if unmatched and (found := images_below(tree, masks, MASK_SUFFIXES)):
            raise DataError(
                f"No mask in {tree.root / masks} is named like an image: there are"
                f" {posixpath.basename(min(found.values()))} and"
                f" {posixpath.basename(min(photos.values()))}. Name them alike, or give what the"
                " masks' names add as dataset.mask_suffix."
            )
        return {
            name: {
                "image": photos.get(name, posixpath.join(images, f"{name}.jpg")),
                "label": labels.get(name, posixpath.join(masks, f"{name}{self.mask_suffix}.png")),
            }
            for name in sorted(photos.keys() | labels.keys())
        }


def _photo_folder(tree: Tree) -> str:
    return "images" if tree.holds("images") else ""


def _only_photos(tree: Tree) -> bool:
    """Whether it has no masks, and neither split folders nor a test list that choose photos."""
    splits = [name for names in _SPLITS.values() for name in names]
    folders = (path for name in splits for path in (f"{name}/images", f"images/{name}"))
    return not any(map(tree.holds, ("masks", "test.txt", *folders)))


def _split_folders(tree: Tree) -> dict[str, tuple[str, str]]:
    """The image and mask folders of each split, or of "" if there are no split folders."""
    for form in ("{split}/{kind}", "{kind}/{split}"):
        found: dict[str, tuple[str, str]] = {}
        for split, names in _SPLITS.items():
            places = [
                (form.format(split=name, kind="images"), form.format(split=name, kind="masks"))
                for name in names
                if tree.holds(form.format(split=name, kind="images"))
            ]
            if len(places) > 1:
                raise DataError(
                    f"{tree.root} holds both {places[0][0]} and {places[1][0]}. Keep one."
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


def _warn_of_strays(tree: Tree) -> None:
    used = tuple(f"{images}/" for images, _ in _split_folders(tree).values())
    if "images/" in used:
        return
    if strays := [p for p in images_below(tree, "images").values() if not p.startswith(used)]:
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
    for split in filter(lambda split: tree.find(f"{split}.txt"), _SPLITS):
        for number, line in tree.lines(f"{split}.txt"):
            name = _listed_name(line, pairs)
            if split == "val" and name in chosen and chosen[name][1] == "train":
                again.append((name, (chosen[name][0], split)))
                continue
            if chosen.get(name, (None, split))[1] != split:
                raise DataError(
                    f"{tree.root / split}.txt line {number} lists {name}, which"
                    f" {chosen[name][1]}.txt lists too. Keep it in one."
                )
            absent = {"image": f"images/{name}.jpg", "label": f"masks/{name}.png"}
            chosen[name] = (pairs.get(name, absent), split)
    splits = {split for _, split in chosen.values()}
    rest = [name for name in pairs if name not in chosen]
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
