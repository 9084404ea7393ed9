"""YOLO's polygons, as Ultralytics reads them and Roboflow, CVAT and Label Studio write them."""

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from densefeed.catalog.splits import split_named
from densefeed.datamodules.segmentation.datasets.exports.base import (
    OTHER_LAYOUTS,
    Legend,
    Sample,
    Search,
    Shapes,
    glimpse,
    photo_size,
    posix,
    split_in,
    split_off,
    stem,
    with_background,
)
from densefeed.datamodules.segmentation.datasets.exports.yolo_settings import (
    Settings,
    read_class_list,
    read_settings,
)
from densefeed.errors import DataError, counted, override, warn
from densefeed.formats import coco
from densefeed.formats.decoders import decoder
from densefeed.formats.images import IMAGE_SUFFIXES
from densefeed.loading.files import Files
from densefeed.samples import Array, Record
from densefeed.storage.text import decode_lines
from densefeed.storage.tree import Tree

_OVERHANG = 0.5  # of a photo's side; beyond it, the numbers are pixels and not fractions


@dataclass(frozen=True, eq=False)
class Yolo(Shapes):
    """`numbered` has the classes' names by YOLO's numbers, and `places` each split's folders."""

    numbered: Mapping[str, str] = field(default_factory=dict)
    places: Sequence[tuple[str, str]] = ()

    name, title, settings = "yolo", "YOLO polygons", ("annotations", "box_labels")
    orientation = "upright"

    @classmethod
    def find(cls, search: Search) -> Self | None:
        tree = search.tree
        paths = search.chosen([match[0] for match in tree.match("", r".+\.ya?ml")])
        texts = {path: glimpse(tree, path) for path in paths}
        paths = [p for p, text in texts.items() if re.search(rb"(?i)\bnames[\"']?\s*:", text)]
        return cls(paths) if paths and any(_holds_labels(tree, f) for f in search.folders) else None

    def opened(self, search: Search) -> Self:
        tree, (path, *others) = search.tree, self.files
        if others:
            raise DataError(
                f"{tree.root} has both {path} and {others[0]}. Say which to read, as in"
                f" {override('dataset.annotations', path)}"
            )
        settings = read_settings(tree, path)
        export = self._with(settings.numbered, _places(search, path, settings))
        if not any(split == "val" for split, _, _ in settings.entries):
            export._report_unlisted_labels(search)
        return export

    def _with(self, numbered: Mapping[str, str], places: Sequence[tuple[str, str]]) -> Self:
        names = with_background(numbered.values())
        return replace(self, names=names, numbered=numbered, places=places)

    def _report_unlisted_labels(self, search: Search) -> None:
        """With no key val, labelled photos that no key names are probably for validation."""
        tree = search.tree
        used = {posixpath.dirname(sample.image) for sample in self.samples(tree)}
        for folder in search.folders:
            if folder not in used and split_in(folder) != "test" and _has_labels(tree, folder):
                problem = (
                    f"{tree.root / self.files[0]} has no key val, and does not name the labelled"
                    f" photos in {folder}."
                )
                search.report_lost(
                    "val", problem, f"To validate on them, add the line val: {folder}."
                )
                return

    def records(self, tree: Tree, test: bool) -> Iterator[Record]:
        records = list(super().records(tree, test))
        if not test:
            _report_absent_labels(tree, records)
        return iter(records)

    def values(self) -> dict[str, int]:
        by_name = super().values()
        return {number: by_name[name] for number, name in self.numbered.items()}

    def samples(self, tree: Tree) -> Iterator[Sample]:
        for split, place in self.places:
            if place.endswith(".txt"):
                paths = (_inside(tree, line) or posix(line) for _, line in tree.lines(place))
                photos = [(split_off(stem(p).rpartition("images/")[2])[0], p) for p in paths]
            else:
                top = f"{place}/images" if tree.holds(f"{place}/images") else place
                labelled = tree.below(_of_labels(top), r"(?<!classes)\.txt")
                absent = {name: f"{top}/{name}.jpg" for name in labelled}
                photos = list((absent | tree.below(top, IMAGE_SUFFIXES)).items())
            for name, photo in sorted(photos):
                label = _label_of(photo)
                # A photo with no objects needs no file, and then stands as its own label.
                if not tree.find(label) and any(tree.match(posixpath.dirname(label), ".+")):
                    label = photo
                name, own_split = (name, split) if split else split_off(name)
                yield Sample(name, photo, label, own_split)

    def read_label(self, files: Files, legend: Legend, orientation: str | None) -> Array:
        size = photo_size(files, orientation == "upright")
        if files.path("label") == files.path("image"):
            return coco.paint(
                size, [], legend.background, legend.classes.ignore, files.path("image")
            )
        return files.read_with("label", decode_rows, size, legend)


class YoloWithClassList(Yolo):
    """`images/` and `labels/` with a `classes.txt` and no YAML file, as from Label Studio."""

    @classmethod
    def find(cls, search: Search) -> Self | None:
        paths = search.chosen(list(filter(search.tree.find, ("classes.txt", "labels/classes.txt"))))
        if paths and any(_has_labels(search.tree, folder) for folder in search.folders):
            return cls(paths[:1])
        return None

    def opened(self, search: Search) -> Self:
        folders = [folder for folder in search.folders if re.fullmatch("([^/]+/)?images", folder)]
        places = [(split_in(folder), folder) for folder in folders]
        return self._with(read_class_list(search.tree, self.files[0]), places)


@decoder("datamodules.segmentation.exports.yolo")
def decode_rows(data: bytes, path: str, size: tuple[int, ...], legend: Legend) -> Array:
    """[H,W] of classes, from rows of a class and then x and y by turns, as fractions of `size`."""
    objects = []
    for line, text in decode_lines(data, path):
        if text.startswith("#"):
            continue
        place = f"{path} line {line}"
        try:
            kind, *numbers = map(float, text.split())
            points = np.reshape(numbers, (-1, 2))
        except ValueError:
            points = np.empty((0, 2))
        if len(points) < 2 or not (np.abs(points - 0.5) <= 0.5 + _OVERHANG).all():
            raise DataError(
                f"{place} is no polygon. It must hold a class's number, and then x and y by turns,"
                " as fractions of the photo's width and height, as in 0 0.1 0.1 0.9 0.1 0.5 0.8"
            )
        points, name = points * size[::-1], f"{kind:g}"
        if len(points) == 2:
            outline = coco.box_outline(*(points[0] - points[1] / 2), *points[1])
            objects.append((legend.number_of_box(name, place), outline))
        else:
            objects.append((legend.number(name, place), [points.ravel()]))
    return coco.paint(size, objects, legend.background, legend.classes.ignore, path)


def _holds_labels(tree: Tree, folder: str) -> bool:
    return "labels" in folder.split("/") or any(tree.match(folder, r"(?!README).+\.txt"))


def _has_labels(tree: Tree, photos: str) -> bool:
    """Whether a folder of photos has a folder of labels with some file in it."""
    labels = _of_labels(photos)
    return labels != photos and any(tree.match(labels, r".+(?<!classes)\.txt"))


def _report_absent_labels(tree: Tree, records: Sequence[Record]) -> None:
    """A photo without a label file is background, but a whole split without any has lost them."""
    absent = [each for each in records if each.files["label"] == each.files["image"]]
    labelled = {each.split for each in records if tree.find(_label_of(each.files["image"]))}
    for record in (each for each in records if each.split not in labelled):
        photo = record.files["image"]
        raise DataError(
            f"{tree.root} has no label file for any {record.split or 'train'} photo: {photo} would"
            f" have {_label_of(photo)}. Add the files, or empty ones if the photos show no objects."
            f" {OTHER_LAYOUTS}"
        )
    if absent:
        warn(
            f"{tree.root} has no label file for {len(absent):,} of its"
            f" {counted(len(records), 'photo')}, such as {absent[0].files['image']}. As in YOLO,"
            " such a photo is all background."
        )


def _label_of(photo: str) -> str:
    return _of_labels(f"{stem(photo)}.txt")


def _of_labels(path: str) -> str:
    """The last folder named images becomes labels."""
    return re.sub(r"^(.*/)?images(?=/|$)", r"\1labels", path)


def _places(search: Search, path: str, settings: Settings) -> list[tuple[str, str]]:
    """Each split with a folder or a list of its photos."""
    tree, splits, absent = search.tree, dict[str, str](), []
    for split, key, entry in settings.entries:
        if (place := _inside(tree, posixpath.join(settings.root, entry))) and not _is_empty(
            tree, place
        ):
            splits.setdefault(place, split)  # one folder may stand for both train and val
        elif split != "test":  # many files name a test split that was never exported
            absent.append((split, f"{key}: {entry}"))
    if not splits:
        raise DataError(
            f"{tree.root / path} names no photos that are here. Give it a line such as"
            f" train: images. {OTHER_LAYOUTS}"
        )
    for split, line in absent:
        problem = f"{tree.root / path} has {line}, which {tree.root} does not hold."
        fix = "Add those photos, or correct the line."
        if split in splits.values():  # the rest of the split would be taken for all of it
            raise DataError(f"{problem} {fix}")
        search.report_lost(split, problem, fix)
    return [(split, place) for place, split in splits.items()]


def _is_empty(tree: Tree, place: str) -> bool:
    if place.endswith(".txt"):
        return not tree.lines(place)
    return not any(any(tree.match(folder, f".+{IMAGE_SUFFIXES}")) for folder in tree.walk(place))


def _inside(tree: Tree, path: str) -> str | None:
    """The longest end of a path that is in the tree, since these files often name another root."""
    parts = [part for part in posix(path).split("/") if part not in ("", ".", "..")]
    fewest = 2 if any(map(split_named, parts[-2:-1])) else 1  # val/images is not just any images
    ends = ("/".join(parts[start:]) for start in range(len(parts) - fewest + 1))
    return next((end for end in ends if tree.find(end)), None)
