"""LabelMe's folders: a JSON file for each labelled image."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

from densefeed.datamodules.segmentation.datasets.exports.base import (
    Legend,
    Sample,
    Search,
    Shapes,
    glimpse,
    posix,
    read,
    some_files,
    split_off,
    stem,
    with_background,
)
from densefeed.datamodules.segmentation.datasets.exports.survey import survey
from densefeed.datamodules.segmentation.image_files import images_below
from densefeed.errors import DataError, counted, warn
from densefeed.formats import labelme
from densefeed.formats.decoders import decoder
from densefeed.loading.files import Files
from densefeed.samples import Array
from densefeed.storage.tree import Tree

_SIGN = re.compile(rb'"(shapes|imagePath)"\s*:')
_CLASS_LIST, _IGNORED = "labels.txt", "__ignore__"


@dataclass(frozen=True, eq=False)
class LabelMe(Shapes):
    listed: Sequence[Sample] = ()

    name, title, settings = "labelme", "LabelMe", ()
    orientation = "upright"

    @classmethod
    def find(cls, search: Search) -> Self | None:
        for path in some_files(search, "json"):
            if _SIGN.search(glimpse(search.tree, path)):
                return cls([path, _CLASS_LIST] if search.tree.holds(_CLASS_LIST) else [path])
        return None

    def opened(self, search: Search) -> Self:
        tree = search.tree
        listed = list(_samples(tree))
        _report_unlabelled_splits(search, listed)
        if _CLASS_LIST in self.files:
            names = [line for _, line in tree.lines(_CLASS_LIST)]
        else:
            paths = search.surveyed_labels(replace(self, listed=listed))
            names = survey(tree, paths, _names_in, search.cache, "labelme-classes")
            if paths and not names:  # unreadable files were skipped, so raise one's error
                labelme.parse(*read(tree, paths[0]))
        names = with_background((name for name in names if name != _IGNORED), "_background_")
        return replace(self, names=names, listed=listed)

    @property
    def embeds_images(self) -> bool:
        return any(sample.image == sample.label for sample in self.listed)

    def samples(self, tree: Tree) -> Sequence[Sample]:
        return self.listed

    def read_label(self, files: Files, legend: Legend, orientation: str | None) -> Array:
        return files.read_with("label", decode_shapes, legend)


@decoder("datamodules.segmentation.exports.labelme", corrected=[""])
def decode_shapes(data: bytes, path: str, legend: Legend) -> Array:
    """[H,W] of classes."""
    ignore = legend.classes.ignore

    def number(name: str) -> int:
        return ignore if name == _IGNORED else legend.number(name, path)

    return labelme.paint(data, path, number, legend.background, ignore)


def _names_in(data: bytes, path: str) -> list[str]:
    return [shape["label"] for shape in labelme.parse(data, path)["shapes"] if shape["label"]]


def _report_unlabelled_splits(search: Search, samples: Sequence[Sample]) -> None:
    labelled = {sample.split for sample in samples if sample.label}
    unlabelled = {split_off(each.image)[1]: each.image for each in samples if not each.label}
    for split in sorted(unlabelled.keys() & {"train", "val"} - labelled):
        root, example = search.tree.root, unlabelled[split]
        problem = f"{root} has no LabelMe file for any {split} image, such as {example}."
        search.report_lost(split, problem, "Put each image's JSON file beside it.")


def _samples(tree: Tree) -> Iterator[Sample]:
    """Pair each JSON file with the image of the same name.

    That image is beside the file, or is the only one of its name in the tree. Otherwise the path
    inside the JSON file is used.
    """
    image_paths = images_below(tree, "")
    by_file_name = defaultdict(list)
    for name, image_path in image_paths.items():
        by_file_name[posixpath.basename(name)].append(image_path)
    used = set()
    for name, path in tree.below("", r"\.json").items():
        namesakes = by_file_name[posixpath.basename(name)]
        matches = [image_paths[name]] if name in image_paths else namesakes
        if len(matches) == 1:
            image_path = matches[0]
            name = stem(image_path)
        elif _SIGN.search(glimpse(tree, path)):
            image_path = _named_image(tree, path)
        else:
            continue
        used.add(image_path)
        name, split = split_off(name)
        yield Sample(name, image_path, path, split)
    unlabelled = {name: path for name, path in image_paths.items() if path not in used}
    if unexpected := [path for name, path in unlabelled.items() if split_off(name)[1] != "test"]:
        warn(
            f"{tree.root} has {counted(len(unexpected), 'image')} with no LabelMe file, such as"
            f" {unexpected[0]}. These are test data: to train on one, save it in LabelMe."
        )
    for name, image_path in unlabelled.items():
        yield Sample(name.removeprefix("test/"), image_path, "", "test")


def _named_image(tree: Tree, path: str) -> str:
    """The path of the image that a JSON file names, or `path` if only an embedded copy exists."""
    with suppress(DataError):  # a damaged file is reported when its sample is read
        file = labelme.parse(*read(tree, path))
        named = posix(str(file.get("imagePath") or f"{posixpath.basename(stem(path))}.jpg"))
        folder = posixpath.dirname(path)
        image_path = posix(posixpath.join(folder, named))
        if image_path.startswith(("/", "../")) or not tree.find(image_path):
            image_path = posixpath.join(folder, posixpath.basename(named))
        return path if file.get("imageData") and not tree.find(image_path) else image_path
    return f"{stem(path)}.jpg"
