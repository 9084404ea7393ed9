"""COCO exports. Each COCO file is parsed once, and split by image into the cache folder.

The cache entry holds two files. `shapes` has each image's JSON, one after the other. `index.json`
has the `categories`, the number of `unclear_crowds`, and three lists with an item for each image:
its file name, the offset where its JSON `ends`, and whether the COCO file gives its size.
"""

import json
import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import accumulate, combinations
from pathlib import Path
from typing import Literal, NamedTuple, Self

import numpy as np

from densefeed.datamodules.segmentation.datasets.exports.base import (
    Legend,
    Sample,
    Search,
    Shapes,
    glimpse,
    image_size,
    posix,
    read,
    split_in,
    split_off,
    stem,
    with_background,
)
from densefeed.datamodules.segmentation.datasets.exports.unread import unread_format
from densefeed.errors import DataError, counted, override
from densefeed.formats import coco
from densefeed.formats.decoders import decoder
from densefeed.formats.images import IMAGE_SUFFIXES, decode_orientation
from densefeed.loading.files import Files
from densefeed.samples import Array
from densefeed.storage.derived import derive
from densefeed.storage.folder import Folder, read_file
from densefeed.storage.store import Stamp
from densefeed.storage.tree import Tree
from densefeed.storage.writing import write_bytes

FORMAT_VERSION = 3

_SIGN = re.compile(rb'"(images|annotations|categories)"\s*:\s*\[\s*[{\]]')
_USUAL_NAME = "coco|instances|annotations[^/]*$"
_OTHER_TASKS = ("captions_", "person_keypoints_", "panoptic_", "image_info_")
_MOST_TRIED = 16  # a folder with more JSON files probably has one for each image
_DAMAGED = "is damaged. Delete it, and it will be built again."


class _FileIndex(NamedTuple):
    """The images of one COCO file, sorted by path.

    Attributes:
        split: The split that the file's path names, or "".
        categories: Each one's name, whether it is used, and whether it is Roboflow's parent.
        folder: The cache entry.
        stamp: The COCO file's stamp.
        top: The folder that holds the images.
        image_paths: UTF-8 [N]: their paths.
        spans: int64 [N,2]: where each image's JSON starts and ends in `shapes`.
        sized: bool [N]: whether the COCO file gives each image's size.
    """

    split: str
    categories: list[tuple[str, bool, bool]]
    folder: str
    stamp: Stamp
    top: str
    image_paths: Array
    spans: Array
    sized: Array
    unclear_crowds: int


@dataclass(frozen=True)
class _Excerpt(Folder):
    """One image's part of `shapes`, which the caches see under the COCO file's name and stamp."""

    start: int
    end: int
    source: str
    source_stamp: Stamp

    def read(self, path: str, start: int = 0, count: int | None = None) -> bytes:
        data = Folder(self.root).read(path, self.start, self.end - self.start)
        if len(data) < self.end - self.start:
            raise DataError(f"{self.root} {_DAMAGED}")
        return data

    def stamp(self, path: str) -> Stamp:
        return self.source_stamp

    def name(self, path: str) -> str:
        return self.source


@dataclass(frozen=True, eq=False)
class Coco(Shapes):
    indexes: Mapping[str, _FileIndex] = field(default_factory=dict, repr=False)
    crowds: Literal["fill", "ignore"] | None = None

    name, title, settings = "coco", "COCO JSON", ("annotations", "box_labels", "crowds")

    @classmethod
    def find(cls, search: Search) -> Self | None:
        named, paths = search.settings.annotations, []
        for folder in (folder for folder in search.folders if folder.count("/") < 2):
            found = search.chosen(list(search.tree.by_stem(folder, r"\.json").values()))
            if len(found) > _MOST_TRIED and not named:
                found = [path for path in found if re.search(_USUAL_NAME, path)]
            paths += found
        if not named:
            paths = [p for p in paths if not posixpath.basename(p).startswith(_OTHER_TASKS)]
        paths = [path for path in paths[: _MOST_TRIED**2] if _is_coco(search.tree, path)]
        return cls(paths) if paths else None

    def opened(self, search: Search) -> Self:
        indexes = {path: _load_index(search, path) for path in self.files}
        categories = [each for index in indexes.values() for each in index.categories]
        # Roboflow adds an unused parent category, which may share its name with a real one.
        names = (name for name, is_used, is_parent in categories if is_used or not is_parent)
        _require_distinct(search.tree, indexes)
        if not search.settings.annotations:
            _report_lost_splits(search, indexes)
        labelled = {path: index for path, index in indexes.items() if index.split != "test"}
        if labelled and categories and not any(is_used for _, is_used, _ in categories):
            search.report_no_objects(self)
        if not (crowds := search.settings.crowds):
            for path, index in labelled.items():
                _refuse_unclear_crowds(str(search.tree.root / path), index)
        return replace(self, names=with_background(names), indexes=indexes, crowds=crowds)

    def samples(self, tree: Tree) -> Iterator[Sample]:
        for path, index in self.indexes.items():
            start = len(posixpath.join(index.top, ""))
            for image_path in map(bytes.decode, index.image_paths.tolist()):
                name, by_folder = split_off(stem(image_path[start:]))
                yield Sample(name, image_path, path, index.split or by_folder)

    def shows_labelling(self, tree: Tree, image: str, label: str) -> bool:
        index = self.indexes[label]
        start, end = index.spans[index.image_paths.searchsorted(image.encode())].tolist()
        try:
            part = _Excerpt(index.folder, start, end, label, index.stamp).read("shapes")
            return bool(json.loads(part)[2])
        except (ValueError, RecursionError):  # the error is reported when the sample is read
            return True

    def read_label(self, files: Files, legend: Legend, orientation: str | None) -> Array:
        index = self.indexes[_clean(files.record.files["label"])]
        if not self.crowds:  # a test file is checked only now, since predicting does not need it
            _refuse_unclear_crowds(files.path("label"), index)
        image_path = _clean(files.record.files["image"])
        position = index.image_paths.searchsorted(image_path.encode())
        start, end = index.spans[position].tolist()
        excerpt = _Excerpt(index.folder, start, end, files.path("label"), index.stamp)
        size = None if index.sized[position] else image_size(files, orientation != "stored")
        label = files.cache.fetch(
            excerpt, "shapes", decode_objects, image_path, legend, self.crowds, size
        )
        unclear = size and not orientation and (label != legend.background).any()
        if unclear and files.read_with("image", decode_orientation)[0] != 1:
            raise DataError(
                f"{files.path('label')} gives no size for {image_path}, which has an orientation"
                " tag, so its outlines may lie on it as stored or as a viewer shows it. Say which:"
                " dataset.orientation=stored or upright."
            )
        return label


@decoder("datamodules.segmentation.exports.coco")
def decode_objects(
    data: bytes,
    path: str,
    image_path: str,
    legend: Legend,
    crowds: str | None,
    size: tuple[int, ...] | None,
) -> Array:
    """[H,W] of classes. `size` is the image's height and width, if the file does not give them."""
    ignore = legend.classes.ignore
    objects = []
    try:
        height, width, rows = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise DataError(
            f"{path} has unreadable labels for {image_path} ({error}). Export it again."
        ) from None
    size = size or (height, width)
    for key, name, iscrowd, from_cvat, segmentation, box in rows:
        where = f"{path} (annotation {key})" if key is not None else path
        # CVAT sets iscrowd on every brush mask, so by default its masks are not crowds.
        ignores_crowd = crowds == "ignore" or (not crowds and not from_cvat)
        is_crowd = iscrowd and ignores_crowd
        try:
            outline = coco.read_outline(segmentation, box, size)
            number = legend.number(name, where)
            if outline is None:
                outline = coco.read_box(box)
                number = number if is_crowd else legend.number_of_box(name, where)
        except (ValueError, TypeError, OverflowError) as error:
            raise DataError(
                f"{where} cannot be drawn on {image_path}: {error}. {coco.CORRECT_IT}"
            ) from None
        objects.append((ignore if is_crowd else number, outline))
    return coco.paint(size, objects, legend.background, ignore, path)


def _is_coco(tree: Tree, path: str) -> bool:
    """Whether a file looks like COCO's. A usual name is enough, so that damage is reported."""
    name = posixpath.basename(path)
    if name.endswith(".coco.json") or name.startswith("instances_"):
        return True
    if name == "notes.json":  # Label Studio lists a YOLO export's categories there
        return False
    text = glimpse(tree, path)
    return bool(_SIGN.search(text)) and (b'"category_id"' in text or not unread_format(path, text))


def _clean(path: str) -> str:
    """The path as a `Tree` lists it: with forward slashes and a lower-case extension."""
    path = posix(path)
    start = stem(path)
    return start + path[len(start) :].lower()


def _load_index(search: Search, path: str) -> _FileIndex:
    """A COCO file's index, from its cache entry. The entry is built on first use."""
    tree = search.tree

    def build(folder: Path) -> None:
        categories, used, unclear_crowds, image_paths = coco.split_by_image(*read(tree, path))
        parts = sorted((_clean(name), sized, part) for name, sized, part in image_paths)
        parents = {each.supercategory for each in categories if isinstance(each.supercategory, str)}
        stored = {
            "categories": [
                (str(each.name), each.id in used, each.id == "0" and each.name in parents)
                for each in categories
            ],
            "photos": [name for name, _, _ in parts],
            "sized": [sized for _, sized, _ in parts],
            "unclear_crowds": unclear_crowds,
            "ends": list(accumulate(len(part) for _, _, part in parts)),
        }
        write_bytes(folder / "shapes", b"".join(part for _, _, part in parts))
        write_bytes(folder / "index.json", json.dumps(stored).encode())

    on_disk = tree.find(path) or path
    stamp = tree.store.stamp(on_disk) or Stamp(0, 0, 0)
    inputs = (FORMAT_VERSION, tree.store.resolve(on_disk), stamp)
    folder = derive(search.cache, "coco", inputs, build)
    try:
        stored = json.loads(read_file(folder / "index.json"))
    except (ValueError, DataError):
        raise DataError(f"{folder} {_DAMAGED}") from None
    top, names = _image_folder(search, path, stored["photos"])
    start = posixpath.join(top, "")
    image_paths = np.array([f"{start}{name}".encode() for name in names], bytes)
    spans = np.array([[0, *stored["ends"]][:-1], stored["ends"]], np.int64).T
    order = image_paths.argsort(kind="stable")
    return _FileIndex(
        split=split_in(stem(path)),
        categories=stored["categories"],
        folder=str(folder),
        stamp=stamp,
        top=top,
        image_paths=image_paths[order],
        spans=spans[order],
        sized=np.array(stored["sized"], bool)[order],
        unclear_crowds=stored["unclear_crowds"],
    )


def _image_folder(search: Search, path: str, names: list[str]) -> tuple[str, list[str]]:
    """Find the folder of a COCO file's images. Returns it, with their paths inside it."""
    tree = search.tree
    split, home = split_in(stem(path)), posixpath.dirname(path)
    # Tools may write paths from another machine. Then only the file names can be matched.
    file_names = list(map(posixpath.basename, names))
    tried = slice(None, None, 1 + len(names) // 8)
    foreign = any(name.startswith(("/", "../")) or ":" in name for name in names[tried])
    spellings = [file_names] if foreign else [names, file_names]
    for spelling in spellings:
        examples, ranks = spelling[tried], {}
        for folder in search.folders:
            if found := sum(bool(tree.find(posixpath.join(folder, name))) for name in examples):
                named_for_images = bool(re.search("(?i)images|img", folder))
                ranks[folder] = split_in(folder) == split, found, folder == home, named_for_images
        best = [folder for folder, rank in ranks.items() if rank == max(ranks.values())]
        if len(best) > 1:
            raise DataError(
                f"{tree.root / path} lists images such as {examples[0]}, which both"
                f" {best[0] or '.'} and {best[1]} hold. Move the copies out of the dataset's"
                " folder."
            )
        if best:
            return best[0], spelling
    # No folder holds the images, so they will be reported as missing.
    return home, spellings[0]


def _refuse_unclear_crowds(path: str, index: _FileIndex) -> None:
    if index.unclear_crowds:
        raise DataError(
            f"{path} has {counted(index.unclear_crowds, 'run-length mask')} with iscrowd set. COCO"
            " uses it for crowds, but some tools for every brush mask. Set dataset.crowds=fill if"
            " they are objects, or dataset.crowds=ignore to leave their pixels unlabelled."
        )


def _report_lost_splits(search: Search, indexes: Mapping[str, _FileIndex]) -> None:
    """Report a split that has images but no COCO file. They would silently be left out."""
    listed = {index.split for index in indexes.values() if len(index.image_paths)}
    if "" in listed:  # that file may list the images of any folder
        return
    for folder in search.folders:
        if split_in(folder) not in {"train", "val"} - listed:
            continue
        start = f"{folder}/".encode()
        used = any(np.char.startswith(index.image_paths, start).any() for index in indexes.values())
        if not used and any(search.tree.match(folder, f".+{IMAGE_SUFFIXES}")):
            path = search.tree.root / folder
            problem = f"{path} holds images, but there is no COCO file for that split."
            search.report_lost(split_in(folder), problem, "Add the file to use them.")
            listed.add(split_in(folder))


def _require_distinct(tree: Tree, indexes: Mapping[str, _FileIndex]) -> None:
    """Refuse an image that is listed twice in a split. The catalog reports one in two splits."""
    for path, index in indexes.items():
        repeated = index.image_paths[1:][index.image_paths[1:] == index.image_paths[:-1]]
        if len(repeated):
            image_path = repeated[0].decode()
            raise DataError(f"{tree.root / path} lists {image_path} twice. Export it again.")
    for (other, first), (path, second) in combinations(indexes.items(), 2):
        if first.split and second.split and first.split != second.split:
            continue
        shared = np.intersect1d(first.image_paths, second.image_paths, assume_unique=True)
        if len(shared):
            pattern = re.sub("train|val(id)?|test", "*", path)
            raise DataError(
                f"{tree.root} has labels for {shared[0].decode()} in both {other} and {path}. Say"
                " which files to read, with * for any text, as in"
                f" {override('dataset.annotations', pattern)}"
            )
