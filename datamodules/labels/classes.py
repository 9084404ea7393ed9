"""A dataset's classes, and the values and colours that stand for them in its masks."""

import dataclasses
import functools
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np

from densefeed.errors import ConfigError, DataError
from densefeed.samples import IGNORE, Array, ignore_for

Color: TypeAlias = tuple[int, int, int]

UNKNOWN = 1 << 16
"""Marks a stored value that means neither a class nor "ignore"."""


def voc_palette(count: int = 256) -> Array:
    """uint8 [count,3]: PASCAL VOC's colours, which spread an index's bits over the channels."""
    index, channel = np.arange(count)[:, None], np.arange(3)
    return np.asarray(sum((index >> (3 * k + channel) & 1) << (7 - k) for k in range(6)), np.uint8)


def voc_colors(count: int) -> list[Color]:
    """The first `count` colours of `voc_palette`."""
    return [(r, g, b) for r, g, b in voc_palette(count).tolist()]


def hex_colors(text: str) -> list[Color]:
    """Parse hexadecimal colours such as 804080, separated by whitespace."""
    return [(r, g, b) for r, g, b in map(bytes.fromhex, text.split())]


def listed_names(text: str) -> list[str]:
    """Split a comma-separated text, which may span several lines."""
    return " ".join(text.split()).split(", ")


@dataclass(frozen=True)
class Classes:
    """Names and colours by class, and the class (or `ignore`) that each stored value means.

    Attributes:
        by_value: The class of each stored value. A submission stores a class's first value.
        by_color: The class of each colour, for masks that are colour images.
        palette_masks: Whether a palette mask's "index" or "color" is the label. None decides for
            each file.
        transparent: The class of transparent pixels. With None, such pixels are an error.
        open_binary: Whether there are two classes, and the settings leave open whether white means
            class 1 or unlabelled.
        colors_first: Whether a grey mask is read by `by_color` if all its levels are listed there.
        from_settings: Whether the classes come from the user's settings. Errors then suggest a
            setting to change.
        first_mask: The path of the dataset's first mask, and its palette as RGB bytes. If indices
            are labels, the other masks must have the same colours.
    """

    names: Sequence[str]
    by_value: Mapping[int, int]
    colors: Sequence[Color] = ()
    by_color: Mapping[Color, int] = field(default_factory=dict)
    palette_masks: Literal["index", "color"] | None = None
    transparent: int | None = None
    open_binary: bool = False
    colors_first: bool = False
    from_settings: bool = False
    first_mask: tuple[str, bytes] | None = None

    @classmethod
    def counting(
        cls, names: Sequence[str], first: int, ignored: Sequence[int], colors: Sequence[Color] = ()
    ) -> "Classes":
        """Classes stored as `first`, `first` + 1, and so on."""
        values = {first + number: number for number in range(len(names))}
        return cls(names, dict.fromkeys(ignored, ignore_for(len(names))) | values, colors)

    @property
    def ignore(self) -> int:
        """The label of a pixel that has no class: 255, or 65535 with over 255 classes."""
        return ignore_for(len(self.names))

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of a decoded label: uint8, or uint16 with over 255 classes."""
        return np.min_scalar_type(self.ignore)

    @property
    def palette(self) -> Array:
        """uint8 RGB [classes,3]: the colour of each class."""
        return np.array(self.colors, np.uint8) if self.colors else voc_palette(len(self.names))

    def stored_values(self) -> Array:
        """[classes]: the value that a mask stores for each class."""
        first = {number: value for value, number in reversed(list(self.by_value.items()))}
        return np.array([first.get(number, number) for number in range(len(self.names))])

    def __repr__(self) -> str:
        return self._digest  # the repr is in every cache key, so it must be short

    @functools.cached_property
    def _digest(self) -> str:
        text = repr(dataclasses.astuple(self)).encode(errors="replace")
        return f"Classes({hashlib.blake2b(text, digest_size=8).hexdigest()})"

    @functools.cached_property
    def byte_table(self) -> Array:
        """uint32 [256]: `by_value` for 8-bit masks."""
        return np.array([self.by_value.get(value, UNKNOWN) for value in range(256)], np.uint32)


def require_classes(labels: Array, count: int, path: str) -> None:
    """Check the labels that a user's decoder gave for the file `path`."""
    ignore = ignore_for(count)
    if labels.dtype != (kind := np.min_scalar_type(ignore)):
        raise ConfigError(f"The decoder of {path} gives {labels.dtype}, but labels must be {kind}.")
    if (unknown := (labels >= count) & (labels != ignore)).any():
        raise DataError(
            f"{path} decodes to the class {labels[unknown][0]}, but there are {count} classes. Have"
            f" its decoder give 0 to {count - 1}, and {ignore} for none."
        )


def tensor_dtype(ignore: int) -> type:
    """The type of a batch's labels, which go up to `ignore`. torch barely supports uint16."""
    return np.uint8 if ignore == IGNORE else np.int32
