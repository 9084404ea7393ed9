"""Pictures from files of many bands or many bits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

from densefeed.formats.images import decode_image
from densefeed.formats.rasters import decode_picture
from densefeed.loading.files import Role
from densefeed.reader import Reader
from densefeed.settings import Expect, Natural

Bands = Annotated[
    Sequence[Natural],
    Expect("three bands or one, counting from 0, such as [3,0,1]", lambda b: len(b) in (1, 3)),
]
ValueRange = Annotated[
    tuple[float, float],
    Expect("[black,white] with black < white, such as [0,4000]", lambda r: r[0] < r[1]),
]


@dataclass(kw_only=True, eq=False, repr=False)
class BandSettings:
    """How a file with many bands or many bits becomes an 8-bit RGB image.

    Attributes:
        bands: The bands that become red, green and blue, or one band for grey. They count from 0.
        value_range: The stored values that become 0 and 255.
    """

    bands: Bands | None = None
    value_range: ValueRange | None = None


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
