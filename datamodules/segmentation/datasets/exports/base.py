"""The base classes of exports: the folders that labelling tools and other libraries write."""

import fnmatch
import functools
import hashlib
import posixpath
import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np

from densefeed.catalog.splits import split_named
from densefeed.datamodules.labels.classes import Classes
from densefeed.datamodules.segmentation.datasets.folder_settings import FolderSettings
from densefeed.errors import DataError, suggest, warn
from densefeed.formats import tiff
from densefeed.formats.decoders import decoder
from densefeed.formats.images import decode_orientation, open_image
from densefeed.loading.files import Files
from densefeed.samples import Array, Record
from densefeed.storage.text import clean_name
from densefeed.storage.tree import Tree

BOX = -1
"""The stored value of an object that has only a box, under `box_labels=ignore`."""

OTHER_LAYOUTS = (
    "For another layout, name its two folders with dataset.images and dataset.masks, or list the"
    " samples in a table with dataset.manifest."
)

_PEEK_BYTES = 1 << 16
_TRIED_IN_A_FOLDER, _MOST_TRIED = 4, 64


class Sample(NamedTuple):
    """A sample's name and paths. `split` is "" if the export gives none."""

    name: str
    image: str
    label: str
    split: str


@dataclass(frozen=True)
class Search:
    """Where to look for an export, and the settings that say what to look for.

    Attributes:
        needed_splits: The splits that the run needs to find in the export.
        surveyed_labels: Lists the label files of an export that may be read to find its classes.
    """

    tree: Tree
    settings: FolderSettings
    cache: Path
    needed_splits: Collection[str]
    surveyed_labels: Callable[["Export"], list[str]]

    @functools.cached_property
    def folders(self) -> list[str]:
        """Every folder in the tree, starting with the root, whose path is empty."""
        return list(self.tree.walk(""))

    def report_lost(self, split: str, problem: str, fix: str) -> None:
        """Report a split that cannot be read: as an error if the run needs it, or as a warning."""
        if split not in self.needed_splits:
            warn(f"{problem} {fix}")
            return
        if split == "val":
            fix += " To validate on a share of the training images, set dataset.val_split=0.1."
        raise DataError(f"{problem} {fix}")

    def report_no_objects(self, export: "Export") -> None:
        """Report an export with no objects, on which a model would get a perfect score."""
        problem = f"{self.tree.root} holds {export}, which has no object in any image."
        self.report_lost("train", problem, "Export it again with its annotations.")

    def chosen(self, paths: list[str]) -> list[str]:
        """The paths that match the `annotations` setting, or all of them without it."""
        pattern = posix(self.settings.annotations or "*")
        return [path for path in paths if fnmatch.fnmatchcase(path, pattern)]


@dataclass(frozen=True, eq=False)
class Export(ABC):
    """One way to read a folder. `files` are the paths by which the layout was recognised."""

    files: Sequence[str]

    name: ClassVar[str]
    """The value of `dataset.layout` that selects this layout."""
    title: ClassVar[str]
    settings: ClassVar[tuple[str, ...]]
    """The layout-specific settings that this layout supports."""
    orientation: ClassVar[Literal["upright"] | None] = None
    """How the labelling tool shows an image that has an EXIF orientation."""

    @classmethod
    @abstractmethod
    def find(cls, search: Search) -> Self | None:
        """The export, if the folder seems to have this layout. It reads no whole file."""

    def samples(self, tree: Tree) -> Iterable[Sample]:
        """Every sample in a fixed order, including samples that lack a file."""
        raise NotImplementedError

    @property
    def embeds_images(self) -> bool:
        """Whether some images exist only inside their label files."""
        return False

    def opened(self, search: Search) -> Self:
        """A copy of this export that has read the files which list its samples and classes."""
        return self

    def classes(self, search: Search) -> list[dict[str, Any]]:
        """The export's classes in the form of `dataset.classes`. Empty if it names no classes."""
        return []

    def shows_labelling(self, tree: Tree, image: str, label: str) -> bool:
        """Whether a test sample shows that the test set was labelled, and not just listed."""
        return bool(label)

    def records(self, tree: Tree, test: bool) -> Iterable[Record]:
        """The labelled or the `test` records. Ids start with the split only if names clash."""
        # The garbage collector stops tracking plain tuples, which speeds up large exports.
        samples = [(*each,) for each in self.samples(tree) if (each.split == "test") == test]
        first: dict[str, str] = {}
        # Names clash if two different images have the same one.
        clash = any(first.setdefault(name, image) != image for name, image, _, _ in samples)
        has_val = any(split == "val" for _, _, _, split in samples)
        labelled = test and any(
            self.shows_labelling(tree, image, label) for _, image, label, _ in samples
        )
        for name, image, label, split in samples:
            name = posixpath.join(split, name) if clash else name
            if test:
                labels = {"label": label} if labelled and label else {}
                yield Record(name, {"image": image, **labels}, split)
            else:
                split = (split or "train") if has_val else ""
                yield Record(name, {"image": image, "label": label}, split)

    def advice(self, tree: Tree, test: bool) -> str:
        """Explain why the folder has no labelled samples, or no `test` samples."""
        return f"{tree.root} holds {self}, with no {'test' if test else 'labelled'} images."

    def __str__(self) -> str:
        more = ", ..." if len(self.files) > 3 else ""
        return f"{self.title} ({', '.join(self.files[:3])}{more})"


@dataclass(frozen=True)
class Legend:
    """Maps the name or number that an export gives a shape to the shape's class.

    Attributes:
        values: The mask value for each such name or number. The background is 0.
        box_labels: What an object that has only a box becomes.
    """

    classes: Classes
    values: Mapping[str, int]
    box_labels: Literal["fill", "ignore"] | None
    _digest: str = field(init=False)

    def __post_init__(self) -> None:
        text = ascii((self.classes, self.values, self.box_labels)).encode()
        vars(self)["_digest"] = hashlib.blake2b(text, digest_size=8).hexdigest()

    def __repr__(self) -> str:
        return f"Legend({self._digest})"  # the repr is in every cache key, so it is short

    @property
    def background(self) -> int:
        return self.classes.by_value[0]

    def number(self, name: str, path: str) -> int:
        if name not in self.values:
            raise DataError(
                f"{path} has a shape of the class {name}, which the export does not list. Correct"
                f" the shape or the list. {suggest(name, self.values)}"
            )
        if (value := self.values[name]) not in self.classes.by_value:
            raise DataError(
                f"{path} has a shape of the class {name}, whose value {value} no class has. Add it"
                " to dataset.classes, or its value to dataset.ignore_values."
            )
        return self.classes.by_value[value]

    def number_of_box(self, name: str, path: str) -> int:
        if not self.box_labels:
            raise DataError(
                f"{path} has an object with a box and no outline. Say what such boxes are:"
                " dataset.box_labels=fill for the object's class, or ignore for unlabelled pixels."
            )
        return self.classes.by_value.get(BOX, self.number(name, path))


@dataclass(frozen=True, eq=False)
class Shapes(Export):
    """An export whose labels are drawn from outlines."""

    names: Sequence[str] = ()
    """The class names, with the background first. `opened` fills them in."""

    def classes(self, search: Search) -> list[dict[str, Any]]:
        return [{"name": name, "value": value} for value, name in enumerate(self.names)]

    def values(self) -> dict[str, int]:
        """The mask value for each name or number that a shape may have."""
        return {name: value for value, name in enumerate(self.names)}

    @abstractmethod
    def read_label(self, files: Files, legend: Legend, orientation: str | None) -> Array:
        """[H,W] of classes. `orientation` is the value of `dataset.orientation`."""


def image_size(files: Files, upright: bool) -> tuple[int, ...]:
    """The height and width of a sample's image, as it is stored or `upright`."""
    if files.path("image").lower().endswith(tiff.SUFFIXES):
        return tuple(files.read("image").shape[:2])
    return tuple(files.read_with("image", decode_size, upright).tolist())


@decoder("datamodules.segmentation.exports.yolo.size")
def decode_size(data: bytes, path: str, upright: bool) -> Array:
    """int64 [2]: an image's height and width."""
    size = np.array(open_image(data, path).size, np.int64)
    # Pillow gives the width first. The orientation tags 5 to 8 swap the two sides.
    return size if upright and decode_orientation(data, path)[0] >= 5 else size[::-1]


def numbered_names(tree: Tree, path: str) -> list[str]:
    """The class names in a file that has one name on each line, in the classes' order."""
    lines = tree.lines(path)
    for expected, (number, _) in enumerate(lines, start=1):
        if number != expected:
            raise DataError(
                f"{tree.root / path} line {expected} is empty, so the later classes' numbers are"
                " unclear. Remove the line, or write a name on it."
            )
    return [clean_name(name) for _, name in lines]


def with_background(names: Iterable[str], usual: str = "background") -> list[str]:
    """The distinct names, with the background first. It is added as `usual` if it is absent."""
    distinct = list(dict.fromkeys(map(clean_name, names)))
    return list(dict.fromkeys([next(filter(means_background, distinct), usual), *distinct]))


def means_background(name: str) -> bool:
    return name.strip("_").lower() == "background"


def posix(path: str) -> str:
    """A path that a user or a tool wrote, normalised to the spelling that a `Tree` uses."""
    return posixpath.normpath(unicodedata.normalize("NFC", path.replace("\\", "/")))


def stem(path: str) -> str:
    start, dot, extension = path.rpartition(".")
    return start if dot and "/" not in extension else path


def split_in(text: str) -> str:
    """The last split that is named in `text`, such as "val" in instances_val2017.json."""
    return next(filter(None, map(split_named, reversed(re.split(r"[\W_]", text)))), "")


def split_off(name: str) -> tuple[str, str]:
    """Separate a leading split folder: "val/a" gives ("a", "val"), and "a" gives ("a", "")."""
    top, slash, rest = name.partition("/")
    split = split_named(top)
    return (rest, split) if slash and split else (name, "")


def glimpse(tree: Tree, path: str) -> bytes:
    """The start and the end of a file, from which to tell its format. Empty if it is absent."""
    path = tree.find(path) or path
    stamp = tree.store.stamp(path)
    size = stamp[0] if stamp else 0
    if not size or tree.store.is_folder(path):
        return b""
    starts = dict.fromkeys([0, max(0, size - _PEEK_BYTES)])
    ends = b"".join(tree.store.read(path, start, _PEEK_BYTES) for start in starts)
    return ends.replace(b"\0", b"")  # a UTF-16 file is then recognised, and later refused


def some_files(search: Search, *suffixes: str) -> Iterator[str]:
    """A few paths with each suffix from each folder, which is enough to recognise a format."""
    paths = (
        posixpath.join(folder, match[0])
        for folder in search.folders
        for suffix in suffixes
        for match in islice(search.tree.match(folder, rf".+\.{suffix}"), _TRIED_IN_A_FOLDER)
    )
    return islice(paths, _MOST_TRIED)


def read(tree: Tree, path: str) -> tuple[bytes, str]:
    """A file's bytes, and its name for messages."""
    path = tree.find(path) or path
    return tree.store.read(path), tree.store.name(path)
