"""What looking closely at one sample yields."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from densefeed.samples import Array

_DIMMEST = 32  # 12 bits in a 16-bit file come out below 16, and 13 bits below this


class Problem(NamedTuple):
    """A fault in the record's file of this `role`. `cause` reads on from the file's name."""

    severity: Literal["error", "warning"]
    role: str
    cause: str
    fix: str


class Examination(NamedTuple):
    """One sample's faults, and what it takes to compare it with the others.

    Attributes:
        content: The model's input, by which a sample in both train and val is recognised.
        points: The size of its cloud, if it has one.
        boxes: How many of its boxes hold no points above the ground, and how many it has.
    """

    content: Sequence[Array]
    problems: Sequence[Problem] = ()
    points: int | None = None
    boxes: tuple[int, int] = (0, 0)


def darkness(picture: Array, role: str) -> list[Problem]:
    """A warning if a uint8 picture is nearly black."""
    if (top := int(picture.max())) >= _DIMMEST:
        return []
    fix = "Of 16 bits only the top 8 are read. Give a folder dataset its dataset.value_range."
    return [Problem("warning", role, f"is nearly black: its brightest value is {top} of 255", fix)]
