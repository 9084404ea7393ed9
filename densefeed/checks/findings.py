"""What the checks find in a sample, and how a fault is listed in the terminal and the summary."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from densefeed.errors import DataError
from densefeed.samples import Array, is_rgb8

# A 16-bit file that uses at most 13 of its bits stays below this value when reduced to 8 bits.
_DIMMEST = 32


class Problem(NamedTuple):
    """A fault in the record's file of this `role`. `cause` is the sentence after the file name."""

    severity: Literal["error", "warning"]
    role: str
    cause: str
    fix: str


class Examination(NamedTuple):
    """One sample's faults, and the facts needed to compare it with other samples.

    Attributes:
        content: The model's input, which is used to find a sample that is in two splits.
        points: The number of points in its cloud, if it has one.
        boxes: How many of its boxes hold no points above the ground, and how many it has.
    """

    content: Sequence[Array]
    problems: Sequence[Problem] = ()
    points: int | None = None
    boxes: tuple[int, int] = (0, 0)


def darkness(image: Array, role: str) -> list[Problem]:
    """A warning if an 8-bit RGB image is nearly black, or if a float image is all NaN."""
    if not is_rgb8(image):
        if image.dtype.kind != "f" or not np.isnan(image).all():
            return []
        return [Problem("warning", role, "has no pixel with data", "Check its no-data value.")]
    if (top := int(image.max())) >= _DIMMEST:
        return []
    fix = "Check how it was exported, and dataset.value_range if you have set it."
    return [Problem("warning", role, f"is nearly black: its brightest value is {top} of 255", fix)]


class Finding(NamedTuple):
    """A listed fault. `id` is in an exclusion list's form, or None if no one sample is at fault."""

    severity: Literal["error", "warning"]
    id: str | None
    file: str
    cause: str
    fix: str


def from_error(error: Exception, name: str | None, paths: Sequence[str]) -> Finding:
    """The finding for an error about one of `paths`. If it names none of them, the first is used.

    An error with no `parts`, such as a user's own, is shown with its first sentence as the cause.
    """
    if isinstance(error, DataError) and error.parts and error.parts[0] in paths:
        return Finding("error", name, *error.parts)
    text, paths_by_length = str(error), sorted(paths, key=len, reverse=True)
    file = next((path for path in paths_by_length if text.startswith(f"{path} ")), "")
    masked = text = text.removeprefix(file).lstrip()
    for path in paths_by_length:  # a full stop inside a path does not end the sentence
        masked = masked.replace(path, "_" * len(path))
    end = len(masked.partition(". ")[0])
    return Finding("error", name, file or paths[0], text[:end], text[end + 2 :])
