"""Frames that come as separate pairs, such as `1_img1` and `1_img2`, and not as a video."""

import re
from collections import Counter
from collections.abc import Collection, Container
from typing import NamedTuple

from densefeed.datamodules.flow.datasets.numbering import in_order

# A pair's name, and the ending that tells its two frames apart.
_FRAME = re.compile(
    r"(?i)(.+?)((?:[-_. ]|(?<=\d))(?:img|im|image|frame)[-_]?\d{1,2}|[-_ ]\d{1,2}"
    r"|(?:[-_. ]|(?<=\d))[ab])"
)
_FLOW = re.compile(r"(?i)(.+)[-_. ]flow")


class Pairs(NamedTuple):
    """The pairs' names in order, and what each name's first and second frame end in."""

    names: list[str]
    first: str
    second: str


def separate_pairs(frames: Collection[str], with_flow: Container[str]) -> Pairs | None:
    """The pairs among the stems of a folder's pictures, or None if they are a video.

    `with_flow` are the names that have a flow file. Without one, two frames alone are a video.
    """
    parts = [match.groups() for match in map(_FRAME.fullmatch, frames) if match]
    endings = list(in_order({ending for _, ending in parts}))
    if len(endings) != 2 or not _successive(*endings):
        return None
    counts = Counter(name for name, _ in parts)
    whole = [name for name, count in counts.items() if count == 2]
    if len(whole) < 2 and not any(name in with_flow for name in whole):
        return None
    return Pairs(list(in_order(counts)), *endings)


def name_before_flow(stem: str) -> str | None:
    """`1` for `1_flow`, and None for a stem that does not end so."""
    match = _FLOW.fullmatch(stem)
    return match[1] if match else None


def belongs_to(stem: str, names: Container[str]) -> bool:
    """Whether a file is named after one of the pairs, as `1_occ` is after `1`."""
    return any(stem[: match.start()] in names for match in re.finditer(r"[-_. ]|(?<=\d)\D", stem))


def _successive(first: str, second: str) -> bool:
    return first[:-1] == second[:-1] and ord(second[-1]) - ord(first[-1]) == 1
