"""What looking closely at one sample yields."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from densefeed.samples import Array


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
    """

    content: Sequence[Array]
    problems: Sequence[Problem] = ()
    points: int | None = None
