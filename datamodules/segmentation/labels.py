"""Decodes a mask file to classes. A mask that could be read in two ways is an error."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np

from densefeed.compiled import kernel
from densefeed.datamodules.labels.classes import UNKNOWN, Classes
from densefeed.errors import NOT_CONVERTED, RESTORE, DataError, damaged, file_error, override, some
from densefeed.formats import tiff
from densefeed.formats.decoders import decoder
from densefeed.formats.images import decode_image
from densefeed.formats.masks import StoredMask, decode_mask
from densefeed.samples import Array

_JPEG_SIGNATURE = b"\xff\xd8\xff"

_MOST_LISTED = 12
_MOST_TINT = 24  # JPEG compression can make the channels of a grey pixel differ by this much


@decoder("datamodules.segmentation.labels.read_label", corrected=[tiff.SUFFIXES] * 2)
def decode_label(data: bytes, path: str, classes: Classes) -> Array:
    """[H,W] of classes and `classes.ignore`. A mask with unknown values is an error."""
    if classes.from_settings and data.startswith(_JPEG_SIGNATURE):
        raise DataError(
            f"{path} is a JPEG, whose compression changes labels: near each edge it makes up values"
            " that may be another class's. Export the labels again as a PNG, or take each pixel's"
            " nearest class with dataset.jpeg_masks=true."
        )
    mask = decode_mask(data, path)
    if mask.no_data is not None:
        classes = _ignoring(mask.no_data, mask.palette, classes)
    if mask.palette is not None and _colors_are_labels(mask.pixels, mask.palette, classes, path):
        if mask.pixels.max() >= len(mask.palette):
            raise damaged(path, "holds indices beyond its palette")
        mask = StoredMask(mask.palette[mask.pixels], white=255, transparent=mask.transparent)
    elif mask.palette is not None and classes.from_settings and not classes.palette_masks:
        _refuse_arbitrary_indices(mask.pixels, mask.palette, classes, path)
    # A value that the file only marks as transparent (a colour key) still gives the class.
    if mask.transparent is None or (mask.keyed and classes.transparent is None):
        return _look_up(mask, classes, path)
    if classes.transparent is None:
        fix = "Say what they are with dataset.transparent: a class's name, or ignore."
        raise _mask_error(path, "has transparent pixels", classes, fix)
    label = np.full(mask.transparent.shape, classes.transparent, classes.dtype)
    if (opaque := ~mask.transparent).any():
        label[opaque] = _look_up(mask._replace(pixels=mask.pixels[opaque][None]), classes, path)[0]
    return label


@decoder("datamodules.segmentation.jpeg_masks")
def decode_nearest_label(data: bytes, path: str, classes: Classes) -> Array:
    """Like `decode_label`, but a JPEG's pixel takes the class of the nearest value or colour."""
    if not data.startswith(_JPEG_SIGNATURE):
        return decode_label(data, path, classes)
    pixels = decode_image(data, path).astype(np.int32)
    tinted = np.ptp(pixels, axis=2).max() > _MOST_TINT
    if tinted or classes.colors_first:
        if set(range(len(classes.names))) - set(classes.by_color.values()):
            raise DataError(f"{path} is in colour. Give each class its color in dataset.classes.")
        return _nearest(pixels, list(classes.by_color.items()), classes)
    if classes.open_binary and pixels.max() > 127:
        raise DataError(
            f"{path} is black and white, where white may be {classes.names[1]} or unlabelled."
            f" {_white_choices(classes, 255)}"
        )
    values = [((value,), number) for value, number in sorted(classes.by_value.items())]
    return _nearest(np.arange(256)[:, None], values, classes)[pixels[..., 1]]


def _nearest(pixels: Array, choices: list[tuple[Any, int]], classes: Classes) -> Array:
    """The class of each pixel in [...,channels], from the nearest (value, class) in `choices`."""
    label = np.empty(pixels.shape[:-1], classes.dtype)
    least = np.full(label.shape, np.inf, np.float32)
    for stored, number in choices:
        distance = np.square(pixels - np.array(stored, np.float32), dtype=np.float32).sum(-1)
        label[distance < least] = number
        np.minimum(least, distance, out=least)
    return label


def _ignoring(no_data: int, palette: Array | None, classes: Classes) -> Classes:
    """Ignore a GeoTIFF's no-data value, unless it belongs to a class, as 0 often does."""
    shown: Any = () if palette is None else map(tuple, palette[no_data : no_data + 1].tolist())
    return dataclasses.replace(
        classes,
        by_value={no_data: classes.ignore, **classes.by_value},
        by_color=classes.by_color and {**dict.fromkeys(shown, classes.ignore), **classes.by_color},
        open_binary=classes.open_binary and no_data not in (255, 65535),
    )


def _colors_are_labels(indices: Array, palette: Array, classes: Classes, path: str) -> bool:
    """Whether a palette mask's labels are its colours rather than its indices."""
    if classes.palette_masks:
        return classes.palette_masks == "color"
    grey = _is_grey(palette)
    if not grey and (classes.colors_first or not classes.by_color):
        return classes.colors_first  # a paint program orders its palette arbitrarily
    used = np.flatnonzero(np.bincount(indices.ravel())[: len(palette)])
    colors = palette[used].tolist()
    by_index = classes.byte_table[used]
    by_color = np.array([classes.by_color.get(tuple(color), UNKNOWN) for color in colors])
    if classes.colors_first and UNKNOWN not in by_color:
        return True
    if grey:  # PNG optimisers turn a grey image into a palette of greys, in any order
        greys = palette[used, 0]
        by_color = np.where(classes.open_binary & (greys == 255), 1, classes.byte_table[greys])
        if UNKNOWN in by_color:
            return False
    if ((by_index == by_color) | (by_color == UNKNOWN)).all():
        return False
    if UNKNOWN in by_index:
        return True
    raise _mask_error(
        path,
        f"is a palette mask whose indices {_listed(used.tolist())} show as {_listed(colors)}",
        classes,
        "Say which are the labels: dataset.palette_masks=index or color.",
    )


def _refuse_arbitrary_indices(indices: Array, palette: Array, classes: Classes, path: str) -> None:
    """Stop if the palette seems to be chosen per file, because its indices are then arbitrary."""
    palette = palette[:256]
    numbers = np.arange(len(palette))
    black = palette.max(1) == 0  # black is usually the background, but may get any index
    is_class = classes.byte_table[numbers] < classes.ignore
    doubts = {"black is not the first": black & ~black[0] & is_class}
    if classes.first_mask:
        first, usual = classes.first_mask
        shared = np.frombuffer(usual, np.uint8).reshape(-1, 3)[: len(palette)]
        differs = np.ones(len(palette), bool)
        differs[: len(shared)] = (palette[: len(shared)] != shared).any(1)
        doubts[f"{first} does not"] = differs & (palette != numbers[:, None]).any(1)
    for reason, doubtful in doubts.items():
        if doubtful.any() and np.isin(indices, numbers[doubtful]).any():
            used = np.intersect1d(indices, numbers)
            raise _mask_error(
                path,
                f"is a palette mask that shows the indices {_listed(used.tolist())} as"
                f" {_listed(palette[used].tolist())}, where {reason}",
                classes,
                "If the indices are the labels, set dataset.palette_masks=index. If the colours"
                " are, give each class its color in dataset.classes.",
            )


def _look_up(mask: StoredMask, classes: Classes, path: str) -> Array:
    pixels = mask.pixels
    if pixels.ndim == 3:
        if classes.colors_first or not _is_grey(pixels):
            return _look_up_colors(pixels, classes, path)
        pixels = pixels[..., 0]
    if mask.white and classes.by_color and (classes.colors_first or mask.pixels.ndim == 3):
        greys = {r: number for (r, g, b), number in classes.by_color.items() if r == g == b}
        shown = {g * mask.white // 255: n for g, n in greys.items() if not g * mask.white % 255}
        if (label := _translated(pixels, shown, classes)) is not None:
            return label
    if mask.white == 1:
        pixels = pixels * np.uint8(_value_of_white(pixels, classes, path))
    if classes.open_binary and (top := pixels.max()) in (255, 65535) and 1 not in pixels:
        found = np.unique(pixels).tolist()
        if not set(found) <= {0, top}:
            raise _unknown_values(found, classes, path)
        raise DataError(
            f"{path} holds {_listed(found)}, where {top} may be {classes.names[1]} or unlabelled."
            f" {_white_choices(classes, top)}"
        )
    if pixels.dtype == np.uint8:
        label = np.empty(pixels.shape, classes.dtype)
        if _translate_bytes(np.array(pixels).ravel(), classes.byte_table, label.ravel()):
            return label
    elif (label := _translated(pixels, classes.by_value, classes)) is not None:
        return label
    raise _unknown_values(np.unique(pixels).tolist(), classes, path)


def _white_choices(classes: Classes, white: int) -> str:
    """Advice on the overrides that make `white` the second of two classes, or unlabelled."""
    first, second = classes.names
    as_class = override("dataset.classes", f"[{first},{{name:{second},value:{white}}}]")
    return f"Set {as_class}, or {override('dataset.ignore_values', f'[{white}]')}."


def _unknown_values(found: list[int], classes: Classes, path: str) -> DataError:
    return _mask_error(
        path,
        f"holds the values {_listed(found)}, and none of the {len(classes.names)} classes has"
        f" {_listed([value for value in found if value not in classes.by_value])}",
        classes,
        "Give each class its value in dataset.classes or by dataset.first_value, add any class"
        " that is missing there, and list only what is unlabelled in dataset.ignore_values.",
    )


def _value_of_white(bits: Array, classes: Classes, path: str) -> int:
    """The value that white stands for in a 1-bit mask, whose original held 1 or 255."""
    if 1 not in classes.by_value:
        return 255
    differs = classes.by_value.get(255) not in (None, classes.by_value[1])
    if len(classes.names) > 2 and differs and bits.any():
        fix = "Save it with 8 bits. If 255 never occurs, set 'dataset.ignore_values=[]'."
        raise _mask_error(path, "has one bit a pixel, and white may be 1 or 255", classes, fix)
    return 1


def _look_up_colors(pixels: Array, classes: Classes, path: str) -> Array:
    codes = cv2.cvtColor(np.ascontiguousarray(pixels), cv2.COLOR_RGB2RGBA).view("<u4")[..., 0]
    lookup = {int.from_bytes([*color, 255], "little"): n for color, n in classes.by_color.items()}
    if (label := _translated(codes, lookup, classes)) is not None:
        return label
    found, counts = np.unique(codes, return_counts=True)
    found = found[np.argsort(-counts, kind="stable")].tolist()
    unknown = [list(code.to_bytes(4, "little")[:3]) for code in found if code not in lookup]
    raise _mask_error(
        path,
        f"is a colour mask, and no class has the colours {_listed(unknown)}",
        classes,
        "Give each class its color in dataset.classes, and list what is unlabelled in"
        " dataset.ignore_colors. If a palette's indices are the labels, set"
        " dataset.palette_masks=index.",
    )


def _translated(values: Array, lookup: Mapping[int, int], classes: Classes) -> Array | None:
    """The class of each value, or None if one is unknown. Equal neighbours share one look-up."""
    flat = values.ravel()
    starts = np.flatnonzero(np.concatenate([[True], flat[1:] != flat[:-1]]))
    found, positions = np.unique(flat[starts], return_inverse=True)
    numbers = [lookup.get(value, UNKNOWN) for value in found.tolist()]
    if UNKNOWN in numbers:
        return None
    lengths = np.diff(starts, append=len(flat))
    return np.array(numbers, classes.dtype)[positions].repeat(lengths).reshape(values.shape)


@kernel
def _translate_bytes(values: Array, lookup: Array, out: Array) -> bool:
    seen = 0
    for i in range(len(values)):
        number = lookup[values[i]]
        seen |= number
        out[i] = number
    return seen < UNKNOWN


def _is_grey(colors: Array) -> bool:
    return all(np.array_equal(colors[..., 0], colors[..., channel]) for channel in (1, 2))


def _mask_error(path: str, problem: str, classes: Classes, fix: str) -> DataError:
    official = f"{NOT_CONVERTED} {RESTORE}"
    return file_error(path, problem, fix if classes.from_settings else official)


def _listed(values: Sequence[object]) -> str:
    return some([str(value).replace(" ", "") for value in values], _MOST_LISTED)
