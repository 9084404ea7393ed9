"""Reads images from files with many bands or many bits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

from densefeed.formats.images import decode_image
from densefeed.formats.rasters import decode_bands
from densefeed.loading.files import Role
from densefeed.reader import Reader
from densefeed.settings import Expect, Natural

Bands = Annotated[
    Sequence[Natural],
    Expect("three bands or one, counting from 0, such as [3,0,1]", lambda b: len(b) in (1, 3)),
]
"""The bands that become red, green and blue, or one band for grey. They count from 0."""
ValueRange = Annotated[
    tuple[float, float],
    Expect("[black,white] with black < white, such as [0,4000]", lambda r: r[0] < r[1]),
]
"""The stored values that become 0 and 255."""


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
        return roles

    def describe(self) -> dict[str, str]:
        """The settings that are given, as they are listed before the steps."""
        given = {"bands": self.settings.bands, "value_range": self.settings.value_range}
        return {name: str(list(value)) for name, value in given.items() if value}
