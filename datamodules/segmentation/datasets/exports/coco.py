"""COCO files. Each is taken apart once, into the cache folder, so that a start parses none.

That folder holds `shapes`, which is each photo's JSON in turn, and `index.json`. The index has the
`categories` and the number of `unclear_crowds`. For each photo it has the file's name in `photos`,
where its JSON ends in `ends`, and whether the COCO file gives its size in `sized`.
"""

import json
import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import accumulate
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from densefeed.datamodules.segmentation.datasets.exports.base import (
    Legend,
    Sample,
    Search,
    Shapes,
    glimpse,
    photo_size,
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
from densefeed.loading.derived import derive
from densefeed.loading.files import Files
from densefeed.samples import Array
from densefeed.storage.folder import Folder, read_file
from densefeed.storage.store import Stamp
from densefeed.storage.tree import Tree
from densefeed.storage.writing import write_bytes

FORMAT_VERSION = 2

_SIGN = re.compile(rb'"(images|annotations|categories)"\s*:\s*\[\s*[{\]]')
_OTHER_TASKS = ("captions_", "person_keypoints_", "panoptic_", "image_info_")
_MOST_TRIED = 16  # a folder of more JSON files has one for each photo
_DAMAGED = "is damaged. Delete it, and it will be built again."


class _Table(NamedTuple):
    """One file's photos, sorted.

    Attributes:
        photos: Their paths, as UTF-8 [N], which lie in or below `top`.
        spans: int64 [N,2]: where each one's JSON starts and ends in the `folder`'s file.
        sized: bool [N]: whether the file gives each one's size.
    """

    folder: str
    stamp: Stamp
    top: str
    photos: Array
    spans: Array
    sized: Array
    unclear_crowds: int


@dataclass(frozen=True)
class _Excerpt(Folder):
    """Shows the caches one photo's part of a table as if it were the COCO file."""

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
    tables: Mapping[str, _Table] = field(default_factory=dict, repr=False)
    crowds: Literal["fill", "ignore"] | None = None

    name, title, settings = "coco", "COCO JSON", ("annotations", "box_labels", "crowds")

    @classmethod
    def find(cls, search: Search) -> Self | None:
        paths = []
        for folder in (folder for folder in search.folders if folder.count("/") < 2):
            own = search.chosen(list(search.tree.by_stem(folder, r"\.json").values()))
            few = len(own) <= _MOST_TRIED or search.annotations
            paths += [p for p in own if few or re.search("coco|instances|annotations[^/]*$", p)]
        if not search.annotations:
            paths = [
                path for path in paths if not posixpath.basename(path).startswith(_OTHER_TASKS)
            ]
        paths = [p for p in paths[: _MOST_TRIED**2] if _is_coco(search.tree, p)]
        return cls(paths) if paths else None

    def opened(self, search: Search) -> Self:
        tables, categories = {}, []
        for path in self.files:
            tables[path], own = _table(search, path)
            categories += own
        # Roboflow begins with a category above all others, which may have the name of one of them.
        names = (name for name, is_used, umbrella in categories if is_used or not umbrella)
        _require_distinct(search.tree, tables)
        if not search.annotations:
            _report_lost_splits(search, tables)
        if not search.crowds:
            _refuse_unclear_crowds(search.tree, tables)
        return replace(self, names=with_background(names), tables=tables, crowds=search.crowds)

    def samples(self, tree: Tree) -> Iterator[Sample]:
        for path, table in self.tables.items():
            split, start = split_in(stem(path)), len(table.top) + bool(table.top)
            for photo in map(bytes.decode, table.photos.tolist()):
                name, by_folder = split_off(stem(photo[start:]))
                yield Sample(name, photo, path, split or by_folder)

    def read_label(self, files: Files, legend: Legend, orientation: str | None) -> Array:
        table = self.tables[_clean(files.record.files["label"])]
        photo = _clean(files.record.files["image"])
        place = table.photos.searchsorted(photo.encode())
        start, end = table.spans[place].tolist()
        excerpt = _Excerpt(table.folder, start, end, files.path("label"), table.stamp)
        size = None if table.sized[place] else photo_size(files, orientation != "stored")
        label = files.cache.fetch(
            excerpt, "shapes", decode_objects, photo, legend, self.crowds, size
        )
        if (
            size
            and not orientation
            and (label != legend.background).any()
            and files.read_with("image", decode_orientation)[0] != 1
        ):
            raise DataError(
                f"{files.path('label')} gives no size for {photo}, which has an orientation tag, so"
                " its outlines may lie on it as stored or as a viewer shows it. Say which:"
                " dataset.orientation=stored or upright."
            )
        return label


@decoder("datamodules.segmentation.exports.coco")
def decode_objects(
    data: bytes,
    path: str,
    photo: str,
    legend: Legend,
    crowds: str | None,
    size: tuple[int, ...] | None,
) -> Array:
    """[H,W] of classes. `size` is the photo's height and width, if the file does not give them."""
    ignore, objects = legend.classes.ignore, []
    try:
        height, width, rows = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise DataError(
            f"{path} has unreadable labels for {photo} ({error}). Export it again."
        ) from None
    size = size or (height, width)
    for key, name, iscrowd, from_cvat, segmentation, box in rows:
        place = f"{path} (annotation {key})" if key is not None else path
        is_crowd = iscrowd and (crowds == "ignore" if crowds else not from_cvat)
        try:
            outline, number = coco.read_outline(segmentation, box, size), legend.number(name, place)
            if outline is None:
                outline = coco.read_box(box)
                number = number if is_crowd else legend.number_of_box(name, place)
        except (ValueError, TypeError, OverflowError) as error:
            raise DataError(
                f"{place} cannot be drawn on {photo}: {error}. {coco.CORRECT_IT}"
            ) from None
        objects.append((ignore if is_crowd else number, outline))
    return coco.paint(size, objects, legend.background, ignore, path)


def _is_coco(tree: Tree, path: str) -> bool:
    """One that is named so counts whatever it holds: a damaged split must not be passed over."""
    name = posixpath.basename(path)
    if name.endswith(".coco.json") or name.startswith("instances_"):
        return True
    if name == "notes.json":  # Label Studio lists a YOLO export's categories there
        return False
    text = glimpse(tree, path)
    return bool(_SIGN.search(text)) and (b'"category_id"' in text or not unread_format(path, text))


def _clean(path: str) -> str:
    """As a tree spells it."""
    start = stem(path := posix(path))
    return start + path[len(start) :].lower()


def _table(search: Search, path: str) -> tuple[_Table, list[Any]]:
    """Also its categories: each a name, whether it is used, and whether it only groups others."""
    tree = search.tree

    def build(folder: Path) -> None:
        categories, used, unclear_crowds, photos = coco.split_by_photo(*read(tree, path))
        parts = sorted((_clean(name), sized, part) for name, sized, part in photos)
        above = {each.supercategory for each in categories if isinstance(each.supercategory, str)}
        index = {
            "categories": [
                (str(each.name), each.id in used, each.id == "0" and each.name in above)
                for each in categories
            ],
            "photos": [name for name, _, _ in parts],
            "sized": [sized for _, sized, _ in parts],
            "unclear_crowds": unclear_crowds,
            "ends": list(accumulate(len(part) for _, _, part in parts)),
        }
        write_bytes(folder / "shapes", b"".join(part for _, _, part in parts))
        write_bytes(folder / "index.json", json.dumps(index).encode())

    on_disk = tree.find(path) or path
    stamp = tree.store.stamp(on_disk) or Stamp(0, 0, 0)
    folder = derive(
        search.cache, "coco", (FORMAT_VERSION, tree.store.resolve(on_disk), stamp), build
    )
    try:
        index = json.loads(read_file(folder / "index.json"))
    except (ValueError, DataError):
        raise DataError(f"{folder} {_DAMAGED}") from None
    top, names = _photo_folder(search, path, index["photos"])
    start = posixpath.join(top, "")
    photos, ends = np.array([f"{start}{name}".encode() for name in names], bytes), index["ends"]
    order, spans = photos.argsort(kind="stable"), np.array([[0, *ends][:-1], ends], np.int64).T
    sized = np.array(index["sized"], bool)[order]
    table = _Table(
        str(folder), stamp, top, photos[order], spans[order], sized, index["unclear_crowds"]
    )
    return table, index["categories"]


def _photo_folder(search: Search, path: str, names: list[str]) -> tuple[str, list[str]]:
    """The folder of a file's photos, which it does not name, and their paths from there."""
    tree, split, home = search.tree, split_in(stem(path)), posixpath.dirname(path)
    tried = names[:: 1 + len(names) // 8]
    below = not any(name.startswith(("/", "../")) or ":" in name for name in tried)
    for whole in (True, False)[not below :]:  # tools also write the paths of their own machine
        probes = tried if whole else list(map(posixpath.basename, tried))
        ranks = {
            folder: (
                split_in(folder) == split,
                found,
                folder == home,
                bool(re.search("(?i)images|img", folder)),
            )
            for folder in search.folders
            if (found := sum(bool(tree.find(posixpath.join(folder, name))) for name in probes))
        }
        best = [folder for folder, rank in ranks.items() if rank == max(ranks.values())]
        if len(best) > 1:
            raise DataError(
                f"{tree.root / path} lists photos such as {probes[0]}, which both {best[0] or '.'}"
                f" and {best[1]} hold. Move the copies out of the dataset's folder."
            )
        if best:
            return best[0], names if whole else list(map(posixpath.basename, names))
    return home, names if below else list(map(posixpath.basename, names))  # reported as missing


def _refuse_unclear_crowds(tree: Tree, tables: Mapping[str, _Table]) -> None:
    for path, table in tables.items():
        if table.unclear_crowds and split_in(stem(path)) != "test":
            raise DataError(
                f"{tree.root / path} has {counted(table.unclear_crowds, 'run-length mask')} with"
                " iscrowd set. COCO marks crowds so, but some tools mark every brush mask so. Set"
                " dataset.crowds=fill if they are objects, or dataset.crowds=ignore to leave their"
                " pixels unlabelled."
            )


def _report_lost_splits(search: Search, tables: Mapping[str, _Table]) -> None:
    """Without its file, a split's photos would be left out, and val be taken from train."""
    listed = {split_in(stem(path)) for path, table in tables.items() if len(table.photos)}
    if "" in listed:  # that file may list the photos of any folder
        return
    for folder in search.folders:
        lost = split_in(folder) in {"train", "val"} - listed
        start = f"{folder}/".encode()
        lost = lost and not any(np.char.startswith(t.photos, start).any() for t in tables.values())
        if lost and any(search.tree.match(folder, f".+{IMAGE_SUFFIXES}")):
            place = search.tree.root / folder
            problem = f"{place} holds photos, but there is no COCO file for that split."
            search.report_lost(split_in(folder), problem, "Add the file to use them.")
            listed.add(split_in(folder))


def _require_distinct(tree: Tree, tables: Mapping[str, _Table]) -> None:
    """A photo that both train and val list is left to the index, which reports it by its id."""
    splits = {path: split_in(stem(path)) for path in tables}
    for number, (path, table) in enumerate(tables.items()):
        for photo in table.photos[1:][table.photos[1:] == table.photos[:-1]][:1]:
            raise DataError(f"{tree.root / path} lists {photo.decode()} twice. Export it again.")
        for other in list(tables)[:number]:
            if splits[path] == splits[other] or not (splits[path] and splits[other]):
                for photo in np.intersect1d(table.photos, tables[other].photos, True)[:1]:
                    pattern = re.sub("train|val(id)?|test", "*", path)
                    raise DataError(
                        f"{tree.root} has labels for {photo.decode()} in both {other} and {path}."
                        " Say which files to read, with * for any text, as in"
                        f" {override('dataset.annotations', pattern)}"
                    )
