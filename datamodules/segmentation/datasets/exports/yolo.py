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
    image_size,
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

_OVERHANG = 0.5  # a point further outside the image than this share is probably in pixels


@dataclass(frozen=True, eq=False)
class Yolo(Shapes):
    """A YOLO export.

    Attributes:
        numbered: The class names by YOLO's numbers.
        locations: Pairs of a split and the folder or list file of its images.
    """

    numbered: Mapping[str, str] = field(default_factory=dict)
    locations: Sequence[tuple[str, str]] = ()

    name, title, settings = "yolo", "YOLO polygons", ("annotations", "box_labels")
    orientation = "upright"

    @classmethod
    def find(cls, search: Search) -> Self | None:
        tree = search.tree
        paths = search.chosen([match[0] for match in tree.match("", r".+\.ya?ml")])
        texts = {path: glimpse(tree, path) for path in paths}
        paths = [p for p, text in texts.items() if re.search(rb"(?i)\bnames[\"']?\s*:", text)]
        has_labels = (_may_hold_labels(tree, folder) for folder in search.folders)
        return cls(paths) if paths and any(has_labels) else None

    def opened(self, search: Search) -> Self:
        tree = search.tree
        path, *others = self.files
        if others:
            raise DataError(
                f"{tree.root} has both {path} and {others[0]}. Say which to read, as in"
                f" {override('dataset.annotations', path)}"
            )
        settings = read_settings(tree, path)
        export = self._with(settings.numbered, _locations(search, path, settings))
        if not any(split == "val" for split, _, _ in settings.entries):
            export._report_unlisted_labels(search)
        export._report_empty_labels(search)
        return export

    def _with(self, numbered: Mapping[str, str], locations: Sequence[tuple[str, str]]) -> Self:
        names = with_background(numbered.values())
        return replace(self, names=names, numbered=numbered, locations=locations)

    def _report_unlisted_labels(self, search: Search) -> None:
        """Report labelled images that a data.yaml without `val` omits."""
        tree = search.tree
        used = {posixpath.dirname(sample.image) for sample in self.samples(tree)}
        for folder in search.folders:
            if folder not in used and split_in(folder) != "test" and _has_labels(tree, folder):
                problem = (
                    f"{tree.root / self.files[0]} has no key val, and does not name the labelled"
                    f" images in {folder}."
                )
                fix = f"To validate on them, add the line val: {folder}."
                search.report_lost("val", problem, fix)
                return

    def _report_empty_labels(self, search: Search) -> None:
        """Report an export that has label files, all of which are empty."""
        found = False
        for _, image, label, split in self.samples(search.tree):
            if split != "test" and label != image and search.tree.find(label):
                if glimpse(search.tree, label).strip():
                    return
                found = True
        if found:
            search.report_no_objects(self)

    def records(self, tree: Tree, test: bool) -> list[Record]:
        records = list(super().records(tree, test))
        if not test:
            _report_absent_labels(tree, records)
        return records

    def shows_labelling(self, tree: Tree, image: str, label: str) -> bool:
        stamp = tree.store.stamp(tree.find(label) or label)
        return label != image and bool(stamp and stamp.size)

    def values(self) -> dict[str, int]:
        by_name = super().values()
        return {number: by_name[name] for number, name in self.numbered.items()}

    def samples(self, tree: Tree) -> Iterator[Sample]:
        for split, location in self.locations:
            if location.endswith(".txt"):
                paths = (_inside(tree, line) or posix(line) for _, line in tree.lines(location))
                image_paths = [(split_off(stem(p).rpartition("images/")[2])[0], p) for p in paths]
            else:
                top = f"{location}/images" if tree.holds(f"{location}/images") else location
                labelled = tree.below(_labels_path(top), r"(?<!classes)\.txt")
                present = tree.below(top, IMAGE_SUFFIXES)
                _refuse_image_extensions(tree, labelled, present)
                absent = {name: f"{top}/{name}.jpg" for name in labelled}
                image_paths = list((absent | present).items())
            for name, image_path in sorted(image_paths):
                label = _label_of(image_path)
                # An image without objects needs no label file. Its own path marks that case.
                if not tree.find(label) and any(tree.match(posixpath.dirname(label), ".+")):
                    label = image_path
                name, sample_split = (name, split) if split else split_off(name)
                yield Sample(name, image_path, label, sample_split)

    def read_label(self, files: Files, legend: Legend, orientation: str | None) -> Array:
        size = image_size(files, orientation == "upright")
        if (path := files.path("label")) == files.path("image"):  # the image has no objects
            return coco.paint(size, [], legend.background, legend.classes.ignore, path)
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
        locations = [(split_in(folder), folder) for folder in folders]
        export = self._with(read_class_list(search.tree, self.files[0]), locations)
        export._report_empty_labels(search)
        return export


@decoder("datamodules.segmentation.exports.yolo")
def decode_rows(data: bytes, path: str, size: tuple[int, ...], legend: Legend) -> Array:
    """[H,W] of classes, from rows `class x y x y ...`, with x and y as fractions of `size`."""
    objects = []
    for line, text in decode_lines(data, path):
        if text.startswith("#"):
            continue
        where = f"{path} line {line}"
        try:
            kind, *numbers = map(float, text.split())
        except ValueError:
            numbers = []
        if len(numbers) > 4 and len(numbers) % 2:
            raise DataError(
                f"{where} ends in an unpaired number, so it is not a polygon. If that is a"
                " prediction's confidence, remove it, or predict again without save_conf."
            )
        points = np.reshape(numbers if len(numbers) >= 4 else [], (-1, 2))
        if len(points) < 2 or not (np.abs(points - 0.5) <= 0.5 + _OVERHANG).all():
            raise DataError(
                f"{where} is not a polygon. It must hold a class's number, and then pairs of x"
                " and y, as fractions of the image's width and height, as in"
                " 0 0.1 0.1 0.9 0.1 0.5 0.8"
            )
        points = points * size[::-1]
        name = f"{kind:g}"
        if len(points) == 2:  # a box, as its centre and its size
            outline = coco.box_outline(*(points[0] - points[1] / 2), *points[1])
            objects.append((legend.number_of_box(name, where), outline))
        else:
            objects.append((legend.number(name, where), [points.ravel()]))
    return coco.paint(size, objects, legend.background, legend.classes.ignore, path)


def _may_hold_labels(tree: Tree, folder: str) -> bool:
    return "labels" in folder.split("/") or any(tree.match(folder, r"(?!README).+\.txt"))


def _has_labels(tree: Tree, folder: str) -> bool:
    """Whether a folder of images has a folder of labels with some file in it."""
    labels = _labels_path(folder)
    return labels != folder and any(tree.match(labels, r".+(?<!classes)\.txt"))


def _report_absent_labels(tree: Tree, records: Sequence[Record]) -> None:
    """Warn of images without a label file, and stop if a whole split has no label files."""
    absent = [each for each in records if each.files["label"] == each.files["image"]]
    labelled = {each.split for each in records if tree.find(_label_of(each.files["image"]))}
    if record := next((each for each in records if each.split not in labelled), None):
        image_path = record.files["image"]
        raise DataError(
            f"{tree.root} has no label file for any {record.split or 'train'} image: {image_path}"
            f" would have {_label_of(image_path)}. Add the files, or empty ones if the images show"
            f" no objects. {OTHER_LAYOUTS}"
        )
    if absent:
        warn(
            f"{tree.root} has no label file for {len(absent):,} of its"
            f" {counted(len(records), 'image')}, such as {absent[0].files['image']}. As in YOLO,"
            " such an image is all background."
        )


def _refuse_image_extensions(tree: Tree, labels: dict[str, str], images: dict[str, str]) -> None:
    """Stop at a label file such as a.jpg.txt, which YOLO would not find for a.jpg."""
    for name in sorted(labels.keys() - images.keys()):
        if re.fullmatch(f"(?i).+{IMAGE_SUFFIXES}", name) and stem(name) in images:
            raise DataError(
                f"{tree.root / labels[name]} has its image's extension in its name. Rename it to"
                f" {posixpath.basename(stem(name))}.txt, and the other label files likewise."
            )


def _label_of(image_path: str) -> str:
    return _labels_path(f"{stem(image_path)}.txt")


def _labels_path(path: str) -> str:
    """The path with its last folder `images` replaced by `labels`."""
    return re.sub(r"^(.*/)?images(?=/|$)", r"\1labels", path)


def _locations(search: Search, path: str, settings: Settings) -> list[tuple[str, str]]:
    """Each split with a folder or a list of its images."""
    tree = search.tree
    splits: dict[str, str] = {}
    absent = []
    for split, key, entry in settings.entries:
        location = _inside(tree, posixpath.join(settings.root, entry))
        if location and not _is_empty(tree, location):
            splits.setdefault(location, split)  # train and val may name the same folder
        elif split != "test":  # many files name a test split that was never exported
            absent.append((split, f"{key}: {entry}"))
    if not splits:
        raise DataError(
            f"{tree.root / path} names no images that are here. Give it a line such as"
            f" train: images. {OTHER_LAYOUTS}"
        )
    for split, line in absent:
        problem = f"{tree.root / path} has {line}, which {tree.root} does not hold."
        fix = "Add those images, or correct the line."
        if split in splits.values():  # otherwise only a part of the split would be used
            raise DataError(f"{problem} {fix}")
        search.report_lost(split, problem, fix)
    return [(split, location) for location, split in splits.items()]


def _is_empty(tree: Tree, location: str) -> bool:
    if location.endswith(".txt"):
        return not tree.lines(location)
    return not any(any(tree.match(folder, f".+{IMAGE_SUFFIXES}")) for folder in tree.walk(location))


def _inside(tree: Tree, path: str) -> str | None:
    """The longest ending of `path` that is in the tree. A data.yaml often names another root."""
    parts = [part for part in posix(path).split("/") if part not in ("", ".", "..")]
    # val/images must not be shortened to images, which may be another split's folder.
    fewest = 2 if any(map(split_named, parts[-2:-1])) else 1
    ends = ("/".join(parts[start:]) for start in range(len(parts) - fewest + 1))
    return next((end for end in ends if tree.find(end)), None)
