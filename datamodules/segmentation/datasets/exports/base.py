"""What an export is: its samples, its splits and its classes."""

import fnmatch
import hashlib
import posixpath
import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np

from densefeed.catalog.splits import split_named
from densefeed.datamodules.labels.classes import Classes
from densefeed.errors import DataError, suggest, warn
from densefeed.formats import tiff
from densefeed.formats.decoders import decoder
from densefeed.formats.images import decode_orientation, open_image
from densefeed.loading.files import Files
from densefeed.samples import Array, Record
from densefeed.storage.tree import Tree

BOX = -1
"""Stands among the stored values for an object that has only a box, if those are ignored."""

OTHER_LAYOUTS = (
    "For another layout, name its two folders with dataset.images and dataset.masks, or list the"
    " samples in a table with dataset.manifest."
)

_GLIMPSE_BYTES = 1 << 16


class Sample(NamedTuple):
    """`split` is "" where the export does not say."""

    name: str
    image: str
    label: str
    split: str


class Search(NamedTuple):
    """Where to look for an export, and the settings that say what to look for.

    Attributes:
        needed_splits: The dataset's own splits that the run relies on.
    """

    tree: Tree
    folders: list[str]
    cache: Path
    mask_suffix: str
    annotations: str | None
    crowds: Literal["fill", "ignore"] | None
    images: str | None
    masks: str | None
    needed_splits: Collection[str]

    def report_lost(self, split: str, problem: str, fix: str) -> None:
        """Stops a run that relies on a split that cannot be read, and warns any other run."""
        if split not in self.needed_splits:
            warn(f"{problem} {fix}")
            return
        if split == "val":
            fix += " To validate on a share of the training photos, set dataset.val_split=0.1."
        raise DataError(f"{problem} {fix}")

    def chosen(self, paths: list[str]) -> list[str]:
        pattern = self.annotations and posix(self.annotations)
        return [path for path in paths if not pattern or fnmatch.fnmatchcase(path, pattern)]


@dataclass(frozen=True, eq=False)
class Export(ABC):
    """One way to read a folder. `files` are those that showed it."""

    files: Sequence[str]

    name: ClassVar[str]
    """The value of `dataset.layout` that chooses it."""
    title: ClassVar[str]
    settings: ClassVar[tuple[str, ...]]
    """The layout-specific settings that this layout supports."""
    orientation: ClassVar[Literal["upright"] | None] = None
    """How its tool shows a photo that has an EXIF orientation."""

    @classmethod
    @abstractmethod
    def find(cls, search: Search) -> Self | None:
        """A quick look, which reads no whole file."""

    @abstractmethod
    def samples(self, tree: Tree) -> Iterable[Sample]:
        """All of them, in a fixed order, even one that lacks a file."""

    @property
    def embeds_photos(self) -> bool:
        """Whether some photos exist only inside their label files."""
        return False

    def opened(self, search: Search) -> Self:
        """This export, having read what its samples depend on."""
        return self

    def classes(self, search: Search) -> list[dict[str, Any]]:
        """As `dataset.classes` takes them, each with its value or color; none if it names none."""
        return []

    def records(self, tree: Tree, test: bool) -> Iterator[Record]:
        """A photo's name is its id, unless two splits have different photos of one name."""
        # As plain tuples, which the garbage collector stops looking at.
        samples = [(*each,) for each in self.samples(tree) if (each.split == "test") == test]
        first: dict[str, str] = {}
        clash = any(first.setdefault(name, image) != image for name, image, _, _ in samples)
        held_out = any(split == "val" for _, _, _, split in samples)
        for name, image, label, split in samples:
            name = posixpath.join(split, name) if clash else name
            if test:
                yield Record(name, {"image": image}, split)
            else:
                yield Record(name, {"image": image, "label": label}, (split or "train") * held_out)

    def __str__(self) -> str:
        return f"{self.title} ({', '.join(self.files[:3])}{', ...' * (len(self.files) > 3)})"


@dataclass(frozen=True)
class Legend:
    """From what an export calls a shape to its class.

    Attributes:
        values: By that name or number, what a mask would store for it. The background is 0.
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
        return f"Legend({self._digest})"  # the cache puts it in every key

    @property
    def background(self) -> int:
        return self.classes.by_value[0]

    def number(self, name: str, path: str) -> int:
        if name not in self.values:
            raise DataError(
                f"{path} has a shape of the class {name}, which the export does not list. Correct"
                f" the one or the other. {suggest(name, self.values)}"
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
    """Those of its classes, with the background first, once it is `opened`."""

    def classes(self, search: Search) -> list[dict[str, Any]]:
        return [{"name": name, "value": value} for value, name in enumerate(self.names)]

    def values(self) -> dict[str, int]:
        return {name: value for value, name in enumerate(self.names)}

    @abstractmethod
    def read_label(self, files: Files, legend: Legend, orientation: str | None) -> Array:
        """[H,W] of classes. `orientation` is the value of `dataset.orientation`."""


def photo_size(files: Files, upright: bool) -> tuple[int, ...]:
    """The height and width of a sample's photo, as it is stored or `upright`."""
    if files.path("image").lower().endswith(tiff.SUFFIXES):
        return tuple(files.read("image").shape[:2])
    return tuple(files.read_with("image", decode_size, upright).tolist())


@decoder("datamodules.segmentation.exports.yolo.size")
def decode_size(data: bytes, path: str, upright: bool) -> Array:
    """int64 [2]: a photo's height and width."""
    size = np.array(open_image(data, path).size, np.int64)
    return size if upright and decode_orientation(data, path)[0] >= 5 else size[::-1]


def numbered_names(tree: Tree, path: str) -> list[str]:
    """The class names in a file whose lines are numbered as the classes are."""
    lines = tree.lines(path)
    for expected, (number, _) in enumerate(lines, start=1):
        if number != expected:
            raise DataError(
                f"{tree.root / path} line {expected} is empty, so the later classes' numbers are"
                " unclear. Remove the line, or write a name on it."
            )
    return [composed(name) for _, name in lines]


def composed(text: str) -> str:
    """macOS writes an accent apart from its letter, and other systems write one character."""
    return unicodedata.normalize("NFC", text)


def with_background(names: Iterable[str], usual: str = "background") -> list[str]:
    """The distinct names, led by the one that means the background, or else by `usual`."""
    distinct = list(dict.fromkeys(map(composed, names)))
    return list(dict.fromkeys([next(filter(means_background, distinct), usual), *distinct]))


def means_background(name: str) -> bool:
    return name.strip("_").lower() == "background"


def posix(path: str) -> str:
    return posixpath.normpath(composed(path.replace("\\", "/")))


def stem(path: str) -> str:
    start, dot, extension = path.rpartition(".")
    return start if dot and "/" not in extension else path


def split_in(text: str) -> str:
    """The split that the last fitting word names, as in annotations/instances_val2017.json."""
    return next(filter(None, map(split_named, reversed(re.split(r"[\W_]", text)))), "")


def split_off(name: str) -> tuple[str, str]:
    """A path less its first folder if that names a split, and the split."""
    top, slash, rest = name.partition("/")
    return (rest, split) if slash and (split := split_named(top)) else (name, "")


def glimpse(tree: Tree, path: str) -> bytes:
    """The start and the end of a file, which show a JSON file's kind. Nothing if it is absent."""
    path = tree.find(path) or path
    if not (size := (tree.store.stamp(path) or [0])[0]) or tree.store.is_folder(path):
        return b""
    starts = dict.fromkeys([0, max(0, size - _GLIMPSE_BYTES)])
    ends = b"".join(tree.store.read(path, start, _GLIMPSE_BYTES) for start in starts)
    return ends.replace(b"\0", b"")  # so that UTF-16 is refused later, and not passed over


def read(tree: Tree, path: str) -> tuple[bytes, str]:
    """A file's bytes, and its name for messages."""
    path = tree.find(path) or path
    return tree.store.read(path), tree.store.name(path)
