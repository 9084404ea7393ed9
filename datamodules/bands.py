"""Pictures from files of many bands or many bits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np

from densefeed.errors import warn
from densefeed.formats.images import decode_image
from densefeed.formats.levels import example_range
from densefeed.formats.rasters import decode_deep_range, decode_picture
from densefeed.loading.files import Files, Role
from densefeed.reader import Reader
from densefeed.samples import Array
from densefeed.settings import Expect, Natural

Bands = Annotated[
    Sequence[Natural],
    Expect("three bands or one, counting from 0, such as [3,0,1]", lambda b: len(b) in (1, 3)),
]
ValueRange = Annotated[
    tuple[float, float],
    Expect("[black,white] with black < white, such as [0,4000]", lambda r: r[0] < r[1]),
]

_DIMMEST = 64  # 12 bits in a 16-bit file come out below 16, and 14 bits below this
_GLINTS = 0.1  # the share of a dark picture that clouds or hot pixels may light


@dataclass(frozen=True, kw_only=True)
class BandsReader(Reader):
    """Stands ahead of a task's reader, whose pictures it then makes by these settings.

    Attributes:
        bands: Those that become red, green and blue, or one for grey. They count from 0.
        value_range: The stored values that become 0 and 255.
    """

    bands: Sequence[int] | None = None
    value_range: tuple[float, float] | None = None

    def roles(self) -> dict[str, Role]:
        roles = dict(super().roles())
        chosen: dict[str, Any] = {
            "decode": decode_picture,
            "arguments": (self.bands, self.value_range),
        }
        for name, role in roles.items():
            if role.decode is decode_image and (self.bands or self.value_range):
                roles[name] = replace(role, **chosen)
        return roles

    def describe(self) -> dict[str, str]:
        """The settings that are given, to stand ahead of the steps."""
        given = {"bands": self.bands, "value_range": self.value_range}
        return {name: str(list(value)) for name, value in given.items() if value}


def is_dark(picture: Array) -> bool:
    glimpse = picture[:: 1 + len(picture) // 16, :: 1 + picture.shape[1] // 16]
    return bool(np.count_nonzero(glimpse >= _DIMMEST) <= _GLINTS * glimpse.size)


def warn_of_lost_bits(files: Files, role: str) -> bool:
    """Warn if a dark picture is so because only its top 8 bits were read. False for a blank file,
    which says nothing of the others."""
    declared = files.roles[role]
    bands, value_range = declared.arguments if declared.decode is decode_picture else (None, None)
    if value_range or declared.decode not in (decode_image, decode_picture):
        return True
    low, high, bright = files.read_with(role, decode_deep_range, bands).tolist()
    if high > 0:
        white = min(high, round(2 * bright) or high)  # a few glints would keep it dark
        warn(
            f"{files.path(role)} comes out nearly black: its values run from {low:g} to {high:g},"
            " and only their top 8 bits are read. Say which values are black and white in all the"
            f" pictures, as in dataset.value_range={example_range(low, white)}."
        )
    return bool(high != 0)
