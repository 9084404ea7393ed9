"""COCO's annotation files, and the pixels that its polygons and run lengths cover."""

import codecs
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, make_dataclass
from typing import Any, NamedTuple

import numpy as np

from densefeed.errors import DataError, damaged
from densefeed.extras import imported
from densefeed.formats.limits import check_size
from densefeed.samples import Array

_FARTHEST = 4  # in photo sizes; pycocotools takes memory for each step along an outline


@dataclass
class Category:
    id: int | str
    name: str | int
    supercategory: Any = None


@dataclass
class _Photo:
    id: int | str
    file_name: str
    height: int
    width: int


class Contents(NamedTuple):
    """Its `categories` by id, those that are `used`, and the file name and the bytes of each photo.

    Those bytes are the JSON `[height, width, [[category name, iscrowd, segmentation, bbox], ...]]`.
    """

    categories: list[Category]
    used: set[int | str]
    photos: Iterator[tuple[str, bytes]]


def split_by_photo(data: bytes, path: str) -> Contents:
    """The outlines, which are most of a file, are copied and not parsed."""
    msgspec = _library("msgspec")
    optional = [
        (name, msgspec.Raw, msgspec.Raw(b"0")) for name in ("iscrowd", "segmentation", "bbox")
    ]
    annotation = msgspec.defstruct(
        "Annotation", [("image_id", int | str), ("category_id", int | str), *optional], gc=False
    )
    parts = [("images", list[_Photo]), ("categories", list[Category])]
    whole = make_dataclass("File", [*parts, ("annotations", list[annotation], ())])  # type: ignore[valid-type]
    try:
        file = msgspec.json.decode(data.removeprefix(codecs.BOM_UTF8), type=whole, strict=False)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise DataError(f"{path} is no COCO file in UTF-8 ({error}). Export it again.") from None
    for category in file.categories:
        category.name = str(category.name).strip()
    names = {each.id: each.name for each in file.categories}
    objects: dict[int | str, list[Any]] = {photo.id: [] for photo in file.images}
    if len(objects) < len(file.images) or len(names) < len(file.categories):
        raise DataError(f"{path} gives two images, or two categories, one id. Export it again.")
    for each in file.annotations:
        if each.image_id not in objects or each.category_id not in names:
            raise DataError(
                f"{path} has an annotation with the image_id {each.image_id!r} and the category_id"
                f" {each.category_id!r}, and does not list both. Export it again."
            )
        objects[each.image_id].append(each)

    def photos() -> Iterator[tuple[str, bytes]]:
        for photo in file.images:
            own = objects[photo.id]
            rows = [(names[o.category_id], o.iscrowd, o.segmentation, o.bbox) for o in own]
            yield photo.file_name, msgspec.json.encode((photo.height, photo.width, rows))

    categories = sorted(file.categories, key=lambda each: (len(str(each.id)), str(each.id)))
    return Contents(categories, {each.category_id for each in file.annotations}, photos())


def box_outline(left: float, top: float, width: float, height: float) -> list[list[float]]:
    right, bottom = left + width, top + height
    return [[left, top, left, bottom, right, bottom, right, top]]


def paint(
    size: Sequence[int], objects: Iterable[tuple[int, Any]], background: int, ignore: int, path: str
) -> Array:
    """A label [H,W] from each object's class and COCO `segmentation`, in pixels.

    The formats have no rule for overlaps. Here any class wins over `ignore`, and else the smaller
    object wins, so that windows stay on a facade in whatever order they were drawn.
    """
    check_size(path, *size)
    tools = _library("pycocotools.mask")
    label = np.full(size[::-1], background, np.min_scalar_type(ignore))  # by column, as runs are
    listed = list(objects)
    try:
        runs = [(n, rle) for n, outline in listed if (rle := _runs(tools, outline, *size))]
        runs.sort(key=lambda each: (each[0] != ignore, -int(tools.area(each[1]))))
        for number, rle in runs:
            left, _, width, _ = map(int, tools.toBbox(rle))
            covered = tools.decode(rle).T[left : left + width].view(bool)
            np.copyto(label[left : left + width], number, where=covered)
    except (ValueError, TypeError, LookupError, OverflowError) as error:
        raise damaged(path, f"has an outline that cannot be drawn ({error})") from None
    return np.ascontiguousarray(label.T)


def _runs(tools: Any, outline: Any, height: int, width: int) -> Any:
    """Compressed run lengths, or None. pycocotools trusts what it is given."""
    if isinstance(outline, dict):
        if list(outline["size"]) != [height, width]:
            raise ValueError(f"run lengths for {outline['size']} in {height}x{width} pixels")
        packed = isinstance(counts := outline["counts"], str)
        lengths = _unpacked(counts) if packed else np.array(counts, np.int64)
        if lengths.sum(dtype=float) != height * width or lengths.min() < 0:  # it reads stray memory
            raise ValueError(f"run lengths that do not add up to {height}x{width} pixels")
        return tools.frPyObjects({"size": [height, width], "counts": lengths}, height, width)
    polygons = [np.array(polygon, float) for polygon in outline]
    for polygon in polygons:
        if polygon.ndim != 1 or len(polygon) % 2:
            raise ValueError("a polygon that is no list of x and y by turns")
        if not (np.abs(polygon) <= _FARTHEST * max(height, width)).all():
            raise ValueError(f"a point far outside the {height}x{width} pixels")
    # Two points cover nothing, but pycocotools would take them for a box.
    polygons = [polygon for polygon in polygons if len(polygon) > 4]
    return polygons and tools.merge(tools.frPyObjects(polygons, height, width))


def _unpacked(text: str) -> Array:
    """int64 run lengths, which pycocotools has no way to show.

    A letter has 5 bits of a signed number, and a sixth if more follow. From the fourth on, a
    number is the change from the last but one.
    """
    codes = np.frombuffer(text.encode("ascii"), np.uint8).astype(np.int64) - ord("0")
    last = np.flatnonzero(codes < 32)
    first = np.append(0, last + 1)[:-1]
    shifts = 5 * (np.arange(len(codes)) - np.repeat(first, last - first + 1))
    lengths = np.add.reduceat((codes & 31) << shifts, first) - (
        (codes[last] & 16) << shifts[last] + 1
    )
    lengths[1::2], lengths[2::2] = lengths[1::2].cumsum(), lengths[2::2].cumsum()
    return np.asarray(lengths)


def _library(module: str) -> Any:
    return imported(module, "Reading COCO or YOLO labels", "formats")
