"""A dataset's classes, and how the values that its masks store turn into them."""

import dataclasses
import functools
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

import numpy as np

from densefeed.compiled import kernel
from densefeed.errors import DataError
from densefeed.formats.files import RESTORE
from densefeed.formats.masks import StoredMask, read_mask
from densefeed.samples import IGNORE, Array

Color: TypeAlias = tuple[int, int, int]

_UNKNOWN = 256


def voc_palette() -> Array:
    """uint8 [256,3]: PASCAL VOC's colours, which spread an index's bits over the channels."""
    index, channel = np.arange(256)[:, None], np.arange(3)
    return np.asarray(sum((index >> (3 * k + channel) & 1) << (7 - k) for k in range(3)), np.uint8)


def hex_colors(text: str) -> list[Color]:
    """Colours from words such as 804080."""
    return [(r, g, b) for r, g, b in map(bytes.fromhex, text.split())]


@dataclass(frozen=True)
class Classes:
    """Names and colours by class, and the class (or `IGNORE`) that each stored value means.

    Attributes:
        by_value: The first value of each class is the one that a submission stores.
        by_color: For masks that are pictures.
        palette_masks: Whether a palette mask's "index" or "color" counts; None judges by the file.
        transparent: The class of see-through pixels; None refuses them.
        open_binary: Whether it is undecided if white is class 1 or unlabelled.
        colors_first: Whether a mask that fits `by_color` is read so, though it holds numbers.
        advice: The fix for a value that means nothing.
    """

    names: Sequence[str]
    by_value: Mapping[int, int]
    colors: Sequence[Color] = ()
    by_color: Mapping[Color, int] = field(default_factory=dict)
    palette_masks: Literal["index", "color"] | None = "index"
    transparent: int | None = None
    open_binary: bool = False
    colors_first: bool = False
    advice: str = f"Masks must be as downloaded, not converted. {RESTORE}"

    @classmethod
    def counting(
        cls, names: Sequence[str], first: int, ignored: Sequence[int], colors: Sequence[Color] = ()
    ) -> "Classes":
        """Classes stored as `first`, `first` + 1, and so on."""
        values = {first + number: number for number in range(len(names))}
        return cls(names, dict.fromkeys(ignored, IGNORE) | values, colors)

    @property
    def palette(self) -> Array:
        """uint8 [classes,3]."""
        return np.array(self.colors, np.uint8) if self.colors else voc_palette()[: len(self.names)]

    def stored_values(self) -> Array:
        """[classes]: the value that a mask stores for each class."""
        first = {number: value for value, number in reversed(list(self.by_value.items()))}
        return np.array([first.get(number, number) for number in range(len(self.names))])

    def __repr__(self) -> str:
        return self._digest  # the cache puts it in every key, so it has to be short

    @functools.cached_property
    def _digest(self) -> str:
        text = repr(dataclasses.astuple(self)).encode(errors="replace")
        return f"Classes({hashlib.blake2b(text, digest_size=8).hexdigest()})"

    @functools.cached_property
    def _byte_table(self) -> Array:
        return np.array([self.by_value.get(value, _UNKNOWN) for value in range(256)], np.uint16)


def read_label(path: str, classes: Classes) -> Array:
    """uint8 [H,W] of classes and `IGNORE`. Any other value is an error that lists what is there."""
    mask = _without_grey_channels(read_mask(path), classes)
    pixels, palette = mask.pixels, mask.palette
    if mask.transparent is not None and classes.transparent is None:
        raise DataError(
            f"{path} has transparent pixels. Say what they are with dataset.transparent: a class's"
            " name, or ignore."
        )
    if palette is not None and _colors_count(mask, classes, path):
        if pixels.max() >= len(palette):
            raise DataError(f"{path} holds indices beyond its palette. {RESTORE}")
        pixels = palette[pixels]
        mask = _without_grey_channels(StoredMask(pixels, white=255), classes)
    if mask.transparent is not None:
        label = np.full(mask.transparent.shape, classes.transparent, np.uint8)
        if (opaque := ~mask.transparent).any():
            label[opaque] = _look_up(
                mask._replace(pixels=mask.pixels[opaque][None]), classes, path
            )[0]
        return label
    return _look_up(mask, classes, path)


def _without_grey_channels(mask: StoredMask, classes: Classes) -> StoredMask:
    pixels = mask.pixels
    if pixels.ndim == 3 and not classes.by_color and (pixels == pixels[..., :1]).all():
        return mask._replace(pixels=pixels[..., 0])
    return mask


def _colors_count(mask: StoredMask, classes: Classes, path: str) -> bool:
    """Whether a palette mask means its colours, and not its indices."""
    assert mask.palette is not None
    if classes.palette_masks:
        return classes.palette_masks == "color"
    grey = (mask.palette == mask.palette[:, :1]).all()
    if not grey and not classes.colors_first:
        return False
    used = np.unique(mask.pixels[mask.pixels < len(mask.palette)])
    if classes.colors_first:  # an index is arbitrary in a palette that a paint program chose
        return not grey or all(tuple(c) in classes.by_color for c in mask.palette[used].tolist())
    # Optimisers turn a grey PNG into a palette of greys, in an order of their own.
    greys = mask.palette[used, 0]
    by_index, by_grey = classes._byte_table[used], classes._byte_table[greys]
    if classes.open_binary:
        by_grey = np.where(greys == 255, 1, by_grey)
    if (by_index == by_grey).all() or _UNKNOWN in by_grey:
        return False
    if _UNKNOWN in by_index:
        return True
    raise DataError(
        f"{path} is a palette mask whose indices {used.tolist()} show as the greys"
        f" {greys.tolist()}. Say which are the labels: dataset.palette_masks=index or color."
    )


def _look_up(mask: StoredMask, classes: Classes, path: str) -> Array:
    pixels = mask.pixels
    if pixels.ndim == 3:
        return _look_up_colors(pixels, classes, path)
    if classes.colors_first and mask.white:
        greys = np.unique(pixels).astype(np.int64) * 255 // mask.white
        if all((grey,) * 3 in classes.by_color for grey in greys.tolist()):
            grey = pixels.astype(np.int64) * 255 // mask.white
            return _look_up_colors(np.dstack([grey] * 3), classes, path)
    if mask.white == 1 and 1 not in classes.by_value:  # one bit, for a class whose value is white
        pixels = pixels * np.uint8(255)
    if classes.open_binary and (top := pixels.max()) in (255, 65535) and 1 not in pixels:
        raise DataError(
            f"{path} holds {_listed(np.unique(pixels).tolist())}, where {top} may be"
            f" {classes.names[1]} or unlabelled. Set dataset.classes=[{classes.names[0]},"
            f"{{name:{classes.names[1]},value:{top}}}], or dataset.ignore_values=[{top}]."
        )
    label = np.empty(pixels.shape, np.uint8)
    if pixels.dtype == np.uint8:
        known = _translate(np.array(pixels).ravel(), classes._byte_table, label.ravel())
    else:
        values, places = np.unique(pixels, return_inverse=True)
        table = np.array([classes.by_value.get(value, _UNKNOWN) for value in values.tolist()])
        label[...], known = table[places].reshape(pixels.shape), _UNKNOWN not in table
    if not known:
        found = np.unique(pixels).tolist()
        strange = [value for value in found if value not in classes.by_value]
        raise DataError(
            f"{path} holds the values {_listed(found)}, of which {_listed(strange)} belong to none"
            f" of the {len(classes.names)} classes. {classes.advice}"
        )
    return label


def _look_up_colors(pixels: Array, classes: Classes, path: str) -> Array:
    codes, places = np.unique(pixels @ [1 << 16, 1 << 8, 1], return_inverse=True)
    found = [(code >> 16, code >> 8 & 255, code & 255) for code in codes.tolist()]
    if strange := [list(color) for color in found if color not in classes.by_color]:
        raise DataError(
            f"{path} is a colour mask, and no class has the colours {_listed(strange)}."
            f" {classes.advice}"
        )
    table = np.array([classes.by_color[color] for color in found], np.uint8)
    return np.asarray(table[places].reshape(pixels.shape[:2]))


@kernel
def _translate(values: Array, table: Array, out: Array) -> bool:
    seen = 0
    for i in range(len(values)):
        number = table[values[i]]
        seen |= number
        out[i] = number
    return seen < _UNKNOWN


def _listed(values: Sequence[object]) -> str:
    more = f" and {len(values) - 12} more" if len(values) > 12 else ""
    return ", ".join(str(value).replace(" ", "") for value in values[:12]) + more
