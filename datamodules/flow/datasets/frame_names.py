"""Finds the order, the gaps and any separate pairs of a user's frames, from their names."""

import itertools
import re
import statistics
from collections import Counter
from collections.abc import Collection, Container, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

_WHOLE = re.compile(r"(\d+)")
_DECIMAL = re.compile(r"((?<!\d\.)\d+\.\d+(?!\.?\d)|\d+)")  # 1.2.3 is three numbers
_ENDING = re.compile(r"(.*[-_ ]|.*[^\d.](?=\d+$))([^-_ ]+)")  # the last word or number
_LEAST_TIMESTAMP = 10**9
# A pair's name, and the ending that tells its two frames apart.
_FRAME = re.compile(
    r"(?i)(.+?)((?:[-_. ]|(?<=\d))(?:img|im|image|frame)[-_]?\d{1,2}|[-_ ]\d{1,2}"
    r"|(?:[-_. ]|(?<=\d))[ab])"
)
_FRAME_MARK = re.compile(
    r"(?i)(?:^|[-_. ])(?:(?:img|im|image|frame)s?[-_]?(?:0?[012]|[ab])"
    r"|first|second|before|after|prev|next)$"
)
_FLOW = re.compile(r"(?i)(.+)[-_. ]flow")


def in_order(stems: Collection[str]) -> dict[str, list[Any]]:
    """Sort the names naturally: 2 before 10, and 1.25 before 1.5.

    Each name maps to its sort key, in which text and numbers alternate.
    """
    tails = {tail for stem in stems for tail in re.findall(r"\d\.(\d+)", stem)}
    # Where 1.9 and 1.10 both occur, they are not decimals, but two counters joined by a dot.
    counters = len(set(map(len, tails))) > 1 and any(t[1:].endswith("0") for t in tails)
    split = (_WHOLE if counters else _DECIMAL).split
    keys: dict[str, list[Any]] = {stem: split(stem) for stem in sorted(stems)}
    for key in keys.values():
        key[1::2] = [Decimal(text) if "." in text else int(text) for text in key[1::2]]
    return dict(sorted(keys.items(), key=lambda item: item[1]))


def gaps(frames: dict[str, list[Any]]) -> dict[str, str | None]:
    """Map each frame before a gap to the name of the missing frame. `frames` is from `in_order`.

    The name is None for timestamps, which may be uneven although no frame is lost.
    """
    if len(frames) < 3 or len(set(map(len, frames.values()))) > 1:
        return {}
    columns = enumerate(zip(*frames.values(), strict=True))
    varying = [(position, column) for position, column in columns if len(set(column)) > 1]
    if len(varying) != 1:
        return {}
    position, numbers = varying[0]
    if position % 2 == 0:  # A key's even positions hold text.
        return {}
    increments = [later - earlier for earlier, later in itertools.pairwise(numbers)]
    least = min(increments)
    is_counter = (
        all(isinstance(number, int) and number < _LEAST_TIMESTAMP for number in numbers)
        and least > 0
        and not any(each % least for each in increments)
    )
    usual = least if is_counter else statistics.median_low(increments)
    return {
        stem: _renumbered(stem, frames[stem][:position], least) if is_counter else None
        for stem, increment in zip(frames, increments, strict=False)
        if 2 * increment > 3 * usual
    }


def restarts(stems: Sequence[str]) -> list[str]:
    """The last frame of each clip but the final one, for names such as a_0, a_1, b_0, b_1."""
    parts = [_ENDING.fullmatch(stem) for stem in stems]
    if not all(parts):
        return []
    matches = (match for match in parts if match)
    clips = [list(clip) for _, clip in itertools.groupby(matches, lambda match: match[1])]
    # The numbering restarts only if there are several clips, and all begin with the same number.
    first_endings = [clip[0][2] for clip in clips if len(clip) > 1]
    if len(first_endings) < 2 or len(set(first_endings)) > 1:
        return []
    return [clip[-1][0] for clip in clips[:-1]]


def _renumbered(stem: str, key_before: list[Any], increment: int) -> str:
    """Add `increment` to the number that follows `key_before`, the start of the stem's sort key."""
    parts = _WHOLE.split(stem)
    position = sum(3 if isinstance(part, Decimal) else 1 for part in key_before)  # 1.5 is 3 parts
    parts[position] = str(int(parts[position]) + increment).zfill(len(parts[position]))
    return "".join(parts)


class Pairs(NamedTuple):
    """The pairs' names in order, and the endings that mark the first and the second frame."""

    names: list[str]
    first: str
    second: str


def separate_pairs(frames: Collection[str], with_flow: Container[str]) -> Pairs | None:
    """Find the pairs among the stems of a folder's images. Return None if they are a video.

    `with_flow` holds the names that have a flow file. A single pair without flow counts as a video.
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


def may_be_transposed(pairs: Pairs) -> bool:
    """Whether a name such as img1_2 may also be read the other way: as frame 1 of pair 2."""
    marked = all(_FRAME_MARK.search(name) for name in pairs.names)
    return len(pairs.names) == 2 and marked and pairs.first.lstrip("-_ ").isdigit()


def name_before_flow(stem: str) -> str | None:
    """Return `1` for `1_flow`, and None for a stem that does not end in "flow"."""
    match = _FLOW.fullmatch(stem)
    return match[1] if match else None


def belongs_to(stem: str, names: Container[str]) -> bool:
    """Whether the stem starts with a pair's name, as `1_occ` starts with `1`."""
    return any(stem[: match.start()] in names for match in re.finditer(r"[-_. ]|(?<=\d)\D", stem))


def _successive(first: str, second: str) -> bool:
    return first[:-1] == second[:-1] and ord(second[-1]) - ord(first[-1]) == 1
