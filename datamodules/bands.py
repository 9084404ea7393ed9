"""Reads images from files with many bands or many bits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

from densefeed.formats.images import decode_image
from densefeed.formats.rasters import decode_bands, decode_picture
from densefeed.loading.files import Role
from densefeed.reader import Reader
from densefeed.settings import Expect, Natural

Bands = Annotated[
    Literal["all"] | Sequence[Natural],
    Expect("all, or bands counting from 0, such as [3,0,1]", bool),
]
"""The bands that become the image's channels. They count from 0. A list of one is repeated as red,
green and blue, whereas "all" gives a grey image one channel."""
ValueRange = Annotated[
    Literal["full"] | tuple[float, float],
    Expect(
        "[black,white] with black < white, such as [0,4000], or full",
        lambda r: r == "full" or r[0] < r[1],
    ),
]
"""The stored values that become 0 and 255. "full" is each file's whole range of 8 or 16 bits."""


@dataclass(frozen=True, kw_only=True)
class BandsReader(Reader):
    """Decodes images by the settings `bands` and `value_range`. List it before a task's reader."""

    settings: Any

    def roles(self) -> dict[str, Role]:
        roles = dict(super().roles())
        arguments = (self.settings.bands, self.settings.value_range)
        for name, role in roles.items():
            if role.decode is decode_image and any(arguments):
                roles[name] = replace(role, decode=decode_bands, arguments=arguments)
            elif role.decode is decode_image:
                roles[name] = replace(role, decode=decode_picture)
        return roles

    def describe(self) -> dict[str, str]:
        """The settings that are given, as they are listed before the steps."""
        given = {"bands": self.settings.bands, "value_range": self.settings.value_range}
        return {
            name: value if isinstance(value, str) else str(list(value))
            for name, value in given.items()
            if value
        }
