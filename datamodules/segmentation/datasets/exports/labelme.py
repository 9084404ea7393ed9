"""LabelMe's folders: a JSON file for each labelled photo."""

import itertools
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
    split_off,
    stem,
    with_background,
)
from densefeed.datamodules.segmentation.datasets.exports.survey import survey
from densefeed.datamodules.segmentation.photos import photos_below
from densefeed.errors import DataError, counted, warn
from densefeed.formats import labelme
from densefeed.formats.decoders import decoder
from densefeed.loading.files import Files
from densefeed.samples import Array
from densefeed.storage.tree import Tree

_SIGN = re.compile(rb'"(shapes|imagePath)"\s*:')
_CLASS_LIST, _IGNORED = "labels.txt", "__ignore__"
_TRIED_IN_A_FOLDER, _MOST_TRIED = 4, 64


@dataclass(frozen=True, eq=False)
class LabelMe(Shapes):
    listed: Sequence[Sample] = ()

    name, title, settings = "labelme", "LabelMe", ()
    orientation = "upright"

    @classmethod
    def find(cls, search: Search) -> Self | None:
        tree = search.tree
        paths = (
            posixpath.join(folder, match[0])
            for folder in search.folders
            for match in itertools.islice(tree.match(folder, r".+\.json"), _TRIED_IN_A_FOLDER)
        )
        for path in itertools.islice(paths, _MOST_TRIED):
            if _SIGN.search(glimpse(tree, path)):
                return cls([path, *[_CLASS_LIST] * tree.holds(_CLASS_LIST)])
        return None

    def opened(self, search: Search) -> Self:
        tree, listed = search.tree, list(_samples(search.tree))
        _report_unlabelled_splits(search, listed)
        if _CLASS_LIST in self.files:
            names = [line for _, line in tree.lines(_CLASS_LIST)]
        else:
            paths = [sample.label for sample in listed if sample.label]
            names = survey(tree, paths, _names_in, search.cache, "labelme-classes")
            if paths and not names:  # the survey passes over a file that it cannot read
                labelme.parse(*read(tree, paths[0]))
        names = with_background((name for name in names if name != _IGNORED), "_background_")
        return replace(self, names=names, listed=listed)

    @property
    def embeds_photos(self) -> bool:
        return any(sample.image == sample.label for sample in self.listed)

    def samples(self, tree: Tree) -> Sequence[Sample]:
        return self.listed

    def read_label(self, files: Files, legend: Legend, orientation: str | None) -> Array:
        return files.read_with("label", decode_shapes, legend)


@decoder("datamodules.segmentation.exports.labelme")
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
    bare = {split_off(sample.image)[1]: sample.image for sample in samples if not sample.label}
    for split in sorted(bare.keys() & {"train", "val"} - labelled):
        problem = (
            f"{search.tree.root} has no LabelMe file for any {split} photo, such as {bare[split]}."
        )
        search.report_lost(split, problem, "Put each photo's JSON file beside it.")


def _samples(tree: Tree) -> Iterator[Sample]:
    """A file's photo has its name: beside it, or else once in the tree. Failing that, it says."""
    photos, namesakes = photos_below(tree, ""), defaultdict(list)
    for name, photo in photos.items():
        namesakes[posixpath.basename(name)].append(photo)
    used = set()
    for name, path in tree.below("", r"\.json").items():
        alike = [photos[name]] if name in photos else namesakes[posixpath.basename(name)]
        if len(alike) == 1 or _SIGN.search(glimpse(tree, path)):
            used.add(photo := alike[0] if len(alike) == 1 else _named_photo(tree, path))
            name, split = split_off(name if len(alike) != 1 else stem(photo))
            yield Sample(name, photo, path, split)
    bare = {name: photo for name, photo in photos.items() if photo not in used}
    if unexpected := [photo for name, photo in bare.items() if split_off(name)[1] != "test"]:
        warn(
            f"{tree.root} has {counted(len(unexpected), 'photo')} with no LabelMe file, such as"
            f" {unexpected[0]}. These are test data: to train on one, save it in LabelMe."
        )
    yield from (
        Sample(name.removeprefix("test/"), photo, "", "test") for name, photo in bare.items()
    )


def _named_photo(tree: Tree, path: str) -> str:
    """The photo that a file names, or the file itself if it holds a copy of one that is absent."""
    with suppress(DataError):  # reported with its sample
        file = labelme.parse(*read(tree, path))
        named = posix(str(file.get("imagePath") or f"{posixpath.basename(stem(path))}.jpg"))
        photo = posix(posixpath.join(folder := posixpath.dirname(path), named))
        if photo.startswith(("/", "../")) or not tree.find(photo):
            photo = posixpath.join(folder, posixpath.basename(named))
        return path if file.get("imageData") and not tree.find(photo) else photo
    return f"{stem(path)}.jpg"
