"""COCO's annotation files, and the pixels that its polygons and run lengths cover."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from densefeed.errors import DataError
from densefeed.extras import imported
from densefeed.formats.limits import check_size
from densefeed.samples import Array
from densefeed.storage.text import clean_name, without_bom

CORRECT_IT = "Correct the label, or leave the sample out with dataset.exclude."

# pycocotools takes about 120 bytes for each pixel along an outline, and checks no allocation.
_FARTHEST = 4  # in image sizes
_LONGEST_OUTLINE = 1_000_000  # pixels, counting at least one for each vertex
_LARGEST_FRACTION = 1.5  # an outline in fractions of the image's size may extend past its edge
_ISCROWD = {None: False, 0: False, "0": False, 1: True, "1": True}
_FIRST_CROWD_ID = 900_000_000_000  # in the official COCO files
_IN_FRACTIONS = (
    "has coordinates from 0 to 1, where COCO's are pixels. If the whole file is like that, multiply"
    " each x by its image's width and each y by the height"
)
_NOT_A_POLYGON = "its polygon is not a list of alternating x and y, as in [x1, y1, x2, y2, ...]"
_NULL = msgspec.Raw(b"null")


class Category(msgspec.Struct):
    id: int | str
    name: str | int
    supercategory: Any = None


class _Image(msgspec.Struct):
    id: int | str
    file_name: str
    height: int | None = None
    width: int | None = None
    coco_url: Any = None


class _Annotation(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int | str
    id: Any = None
    iscrowd: bool | int | float | str | None = None
    segmentation: msgspec.Raw = _NULL
    bbox: msgspec.Raw = _NULL
    attributes: msgspec.Raw = _NULL


class _File(msgspec.Struct):
    images: list[_Image]
    categories: list[Category]
    annotations: list[_Annotation] = []


class Contents(NamedTuple):
    """A COCO file, divided by image.

    Attributes:
        categories: Sorted by id. The ids are text.
        used: The ids of the categories that have an annotation.
        unclear_crowds: How many annotations with `iscrowd` may be either crowds or objects.
        images: Each image's file name, whether its size is given, and the JSON `[height, width,
            [[id, category name, iscrowd, is a CVAT brush mask, segmentation, bbox], ...]]`.
    """

    categories: list[Category]
    used: set[str]
    unclear_crowds: int
    images: Iterator[tuple[str, bool, bytes]]


def split_by_image(data: bytes, path: str) -> Contents:
    """Divide a COCO file by image. The outlines, which are most of it, are copied unparsed."""
    file = _parse(without_bom(data), path)
    for category in file.categories:
        category.id = str(category.id)  # some files write one id both as 1 and as "1"
        category.name = clean_name(str(category.name))
        if not category.name:
            raise DataError(f"{path} has no name for category {category.id}. Give it one.")
    names = {each.id: each.name for each in file.categories}
    objects: dict[str, list[Any]] = {str(image.id): [] for image in file.images}
    if len(objects) < len(file.images) or len(names) < len(file.categories):
        raise DataError(f"{path} gives two images, or two categories, one id. Export it again.")
    for each in file.annotations:
        if str(each.image_id) not in objects:
            raise _unlisted(path, f"image_id {each.image_id!r}", "images")
        if str(each.category_id) not in names:
            raise _unlisted(path, f"category_id {each.category_id!r}", "categories")
        if each.iscrowd not in _ISCROWD:
            raise DataError(f"{path} has iscrowd {each.iscrowd!r}, not 0 or 1. Export it again.")
        each.iscrowd = _ISCROWD[each.iscrowd]
        objects[str(each.image_id)].append(each)

    def images() -> Iterator[tuple[str, bool, bytes]]:
        for image in file.images:
            rows = [
                (o.id, names[str(o.category_id)], o.iscrowd, _is_cvat(o), o.segmentation, o.bbox)
                for o in objects[str(image.id)]
            ]
            sized = bool(image.height and image.width)
            yield image.file_name, sized, msgspec.json.encode((image.height, image.width, rows))

    categories = sorted(file.categories, key=lambda each: (len(each.id), each.id))
    used = {str(each.category_id) for each in file.annotations}
    return Contents(categories, used, _count_unclear_crowds(file), images())


def _unlisted(path: str, key: str, section: str) -> DataError:
    return DataError(
        f"{path} has an annotation with the {key}, which is not in its {section}. Export it again."
    )


def _parse(data: bytes, path: str) -> Any:
    decode = msgspec.json.Decoder(_File, strict=False).decode
    try:
        try:
            return decode(data)
        except msgspec.DecodeError:
            if b"NaN" not in data and b"Infinity" not in data:
                raise
        # Python writes NaN and Infinity, though JSON has neither. They are read as null.
        return decode(json.dumps(json.loads(data.decode(), parse_constant=lambda _: None)))
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        encoding = "" if isinstance(error, msgspec.ValidationError) else " in UTF-8"
        raise DataError(
            f"{path} is not a COCO file{encoding} ({error}). Export it again."
        ) from None


def _is_cvat(annotation: Any) -> bool:
    """Whether this is a CVAT brush mask, which has both `iscrowd` and the attribute `occluded`."""
    return bool(annotation.iscrowd) and b'"occluded"' in bytes(annotation.attributes)


def _count_unclear_crowds(file: Any) -> int:
    """The number of annotations with `iscrowd` that may be ordinary objects.

    Some tools set `iscrowd` on every run-length mask, whereas COCO sets it only on crowds.
    """
    masks = [each for each in file.annotations if memoryview(each.segmentation)[0] == ord("{")]
    from_coco = any("cocodataset.org" in str(image.coco_url) for image in file.images)
    if from_coco or not all(each.iscrowd for each in masks):
        return 0
    unclear = (each for each in masks if not _is_cvat(each))
    return sum(not (isinstance(each.id, int) and each.id >= _FIRST_CROWD_ID) for each in unclear)


def read_outline(segmentation: Any, box: Any, size: Sequence[int]) -> Any:
    """An annotation's outline as `paint` takes it, or None if the annotation has only its box.

    `size` is the image's height and width. Raises a ValueError that describes an unusable form.
    """
    if segmentation and isinstance(segmentation, dict):
        return segmentation
    parts = _point_lists(segmentation or [])
    polygons = [part for part in parts if len(part) > 2 and (part != part[0]).any()]
    if not polygons:
        is_line = parts and _is_box_of(parts, box) and not all(box[2:])
        return [] if is_line else None
    largest = max(np.abs(polygon).max() for polygon in polygons)
    if largest <= _LARGEST_FRACTION:
        polygons = [polygon * size[::-1] for polygon in polygons]
        if not _is_box_of(polygons, box):
            raise ValueError(f"its outline {_IN_FRACTIONS}")
    elif largest <= 100 * _LARGEST_FRACTION and not _is_box_of(polygons, box):
        from_percent = [polygon * size[::-1] / 100 for polygon in polygons]  # Label Studio's unit
        if _is_box_of(from_percent, box):
            polygons = from_percent
    return [polygon.ravel() for polygon in polygons]


def read_box(box: Any) -> list[list[float]]:
    """The outline of an annotation's `bbox`. Raises a ValueError that describes an unusable one."""
    if not isinstance(box, list) or len(box) != 4 or None in box:
        raise ValueError("it has no polygon of three points or more, and no bbox of four numbers")
    outline = box_outline(*map(float, box))
    if 0 < np.abs(outline).max() <= _LARGEST_FRACTION:
        raise ValueError(f"its bbox {_IN_FRACTIONS}")
    return outline


def _point_lists(segmentation: Any) -> list[Array]:
    """float64 [N,2] for each polygon. The input may have [x,y] pairs, or be one flat polygon."""
    flat = not any(isinstance(item, list) for item in segmentation)
    if flat or all(len(item) == 2 and np.ndim(item) == 1 for item in segmentation):
        segmentation = [segmentation]
    try:
        parts = [np.array(part, float) for part in segmentation]
    except (TypeError, ValueError):
        raise ValueError(_NOT_A_POLYGON) from None
    if any(part.size % 2 or part.shape[1:] not in ((), (2,)) for part in parts):
        raise ValueError(_NOT_A_POLYGON)
    if not all(np.isfinite(part).all() for part in parts):
        raise ValueError("its polygon has a coordinate that is not a number")
    return [part.reshape(-1, 2) for part in parts if part.size]


def _is_box_of(parts: list[Array], box: Any) -> bool:
    """Whether `box` is the bounding box of these points, allowing for rounding to whole pixels."""
    try:
        given = np.array(box, float)
    except (TypeError, ValueError, OverflowError):
        return False
    points = np.concatenate(parts)
    bounds = [*points.min(0), *np.ptp(points, axis=0)]
    return given.shape == (4,) and bool((np.abs(given - bounds) <= 2).all())


def box_outline(left: float, top: float, width: float, height: float) -> list[list[float]]:
    right, bottom = left + width, top + height
    return [[left, top, left, bottom, right, bottom, right, top]]


def paint(
    size: Sequence[int], objects: Iterable[tuple[int, Any]], background: int, ignore: int, path: str
) -> Array:
    """A label [H,W] from each object's class and its run lengths or polygons, in pixels.

    The formats have no rule for overlaps. Here any class wins over `ignore`, and otherwise the
    smaller object wins, so that windows stay on a facade in whatever order they were drawn.
    """
    check_size(path, *size)
    tools = imported("pycocotools.mask", "Reading COCO or YOLO labels", "formats")
    label = np.full(size[::-1], background, np.min_scalar_type(ignore))  # runs go by column
    listed = list(objects)  # outside the `try`, so that the caller's errors pass unchanged
    try:
        runs = [(n, rle) for n, outline in listed if (rle := _runs(tools, outline, *size))]
        runs.sort(key=lambda each: (each[0] != ignore, -int(tools.area(each[1]))))
        for number, rle in runs:
            left, _, width, _ = map(int, tools.toBbox(rle))
            lengths = _unpacked(rle["counts"].decode())  # `tools.decode` warns under NumPy 2
            covered = np.repeat(np.arange(len(lengths)) % 2 == 1, lengths).reshape(label.shape)
            covered = covered[left : left + width]
            np.copyto(label[left : left + width], number, where=covered)
    except (ValueError, TypeError, LookupError, OverflowError) as error:
        raise DataError(
            f"{path} has an outline that cannot be drawn ({error}). {CORRECT_IT}"
        ) from None
    return np.ascontiguousarray(label.T)


def _runs(tools: Any, outline: Any, height: int, width: int) -> Any:
    """Compressed run lengths, or None. The input is checked here, since pycocotools does not."""
    if isinstance(outline, dict):
        if list(map(float, outline["size"])) != [height, width]:
            raise ValueError(f"run lengths for {outline['size']} in {height}x{width} pixels")
        counts = outline["counts"]
        lengths = _unpacked(counts) if isinstance(counts, str) else np.array(counts, np.int64)
        # With wrong lengths, pycocotools would read outside its buffer.
        if lengths.sum(dtype=float) != height * width or lengths.min() < 0:
            raise ValueError(f"run lengths that do not add up to {height}x{width} pixels")
        return tools.frPyObjects({"size": [height, width], "counts": lengths}, height, width)
    polygons = [np.array(polygon, float) for polygon in outline]
    if not all((np.abs(polygon) <= _FARTHEST * max(height, width)).all() for polygon in polygons):
        raise ValueError(f"a point far outside the {height}x{width} pixels")
    edges = [(np.roll(polygon, 2) - polygon).reshape(-1, 2) for polygon in polygons]
    if (length := sum(np.abs(each).max(1, initial=1).sum() for each in edges)) >= _LONGEST_OUTLINE:
        raise ValueError(
            f"it has {sum(map(len, edges)):,} vertices and is {length:,.0f} pixels long. Simplify"
            f" it to less than {_LONGEST_OUTLINE:,}"
        )
    return polygons and tools.merge(tools.frPyObjects(polygons, height, width))


def _unpacked(text: str) -> Array:
    """int64 run lengths from COCO's compressed text. pycocotools has no call that returns them.

    Each character holds 5 bits of a signed number, and a sixth bit that is set if more follow.
    From the fourth number on, a number is the difference from the length two positions earlier.
    """
    codes = np.frombuffer(text.encode("ascii"), np.uint8).astype(np.int64) - ord("0")
    last = np.flatnonzero(codes < 32)
    first = np.append(0, last + 1)[:-1]
    shifts = 5 * (np.arange(len(codes)) - np.repeat(first, last - first + 1))
    lengths = np.add.reduceat((codes & 31) << shifts, first)
    lengths -= (codes[last] & 16) << (shifts[last] + 1)  # the highest bit is the sign
    lengths[1::2], lengths[2::2] = lengths[1::2].cumsum(), lengths[2::2].cumsum()
    return np.asarray(lengths)
