"""YOLO's polygons, as Ultralytics reads them and Roboflow and CVAT write them."""

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import yaml

from densefeed.catalog.splits import split_named
from densefeed.datamodules.segmentation.exports.base import (
    Legend,
    Sample,
    Search,
    Shapes,
    glimpse,
    posix,
    read,
    split_off,
    stem,
    with_background,
)
from densefeed.errors import DataError, warn
from densefeed.formats import coco, tiff
from densefeed.formats.decoders import decoder
from densefeed.formats.images import IMAGE_SUFFIXES, decode_orientation, open_image
from densefeed.loading.files import Files
from densefeed.samples import Array
from densefeed.storage.text import decode_lines, decode_text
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
        paths = [p for p, text in texts.items() if re.search(rb"\bnames[\"']?\s*:", text)]
        return cls(paths) if paths and any(_holds_labels(tree, f) for f in search.folders) else None

    def opened(self, search: Search) -> Self:
        tree, (path, *others) = search.tree, self.files
        if others:
            raise DataError(
                f"{tree.root} has both {path} and {others[0]}. Say which to read, as in"
                f" dataset.annotations={path}"
            )
        data, name = read(tree, path)
        try:  # this loader keeps all as text, so that a class may be called no or 007
            settings = yaml.load(decode_text(data, name), yaml.BaseLoader)
            listed = settings["names"]
            pairs = enumerate(listed) if isinstance(listed, list) else listed.items()
            numbered = {str(n): text.strip() for n, text in sorted((int(n), t) for n, t in pairs)}
        except (yaml.YAMLError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise DataError(
                f"{name} gives no classes ({' '.join(str(error).split())}). It must be YAML with a"
                " line such as names: [road, car]"
            ) from None
        if "kpt_shape" in settings:
            raise DataError(f"{name} is for key points. Export the labels as polygons.")
        places = list(_places(tree, name, settings))
        return replace(
            self, names=with_background(numbered.values()), numbered=numbered, places=places
        )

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
                label = _of_labels(f"{stem(photo)}.txt")
                # A photo with no objects needs no file, and then stands as its own label.
                if not tree.find(label) and any(tree.match(posixpath.dirname(label), ".+")):
                    label = photo
                yield Sample(name, photo, label, split)

    def read_label(self, files: Files, legend: Legend, upright: bool) -> Array:
        if files.path("image").lower().endswith(tiff.SUFFIXES):
            size = files.read("image").shape[:2]
        else:
            size = tuple(files.read_with("image", decode_size, upright).tolist())
        if files.path("label") == files.path("image"):
            return coco.paint(
                size, [], legend.background, legend.classes.ignore, files.path("image")
            )
        return files.read_with("label", decode_rows, size, legend)


@decoder("datamodules.segmentation.exports.yolo.size")
def decode_size(data: bytes, path: str, upright: bool) -> Array:
    """int64 [2]: a photo's height and width."""
    size = np.array(open_image(data, path).size, np.int64)
    return size if upright and decode_orientation(data, path)[0] >= 5 else size[::-1]


@decoder("datamodules.segmentation.exports.yolo")
def decode_rows(data: bytes, path: str, size: tuple[int, int], legend: Legend) -> Array:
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


def _of_labels(path: str) -> str:
    """The last folder named images becomes labels."""
    return re.sub(r"^(.*/)?images(?=/|$)", r"\1labels", path)


def _places(tree: Tree, name: str, settings: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Each split with a folder or a list of its photos. Many files name splits that are absent."""
    seen = set()
    for key, split in (("train", "train"), ("val", "val"), ("valid", "val"), ("test", "test")):
        given = settings.get(key, "")
        for entry in map(str, given if isinstance(given, list) else [given]):
            if entry in ("", "null", "~"):
                continue
            place = _inside(tree, posixpath.join(str(settings.get("path", "")), entry))
            if place and place not in seen:  # one folder may stand for both train and val
                seen.add(place)
                yield split, place
            elif not place and split != "test":
                warn(f"{name} has {key}: {entry}, which {tree.root} does not hold.")
    if not seen:
        raise DataError(
            f"{name} names no photos that are here. Give it a line such as train: images"
        )


def _inside(tree: Tree, path: str) -> str | None:
    """The longest end of a path that is in the tree, since these files often name another root."""
    parts = [part for part in posix(path).split("/") if part not in ("", ".", "..")]
    fewest = 2 if any(map(split_named, parts[-2:-1])) else 1  # val/images is not just any images
    ends = ("/".join(parts[start:]) for start in range(len(parts) - fewest + 1))
    return next((end for end in ends if tree.find(end)), None)
