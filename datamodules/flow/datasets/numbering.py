"""The order of a user's frames, and the gaps between them, from the numbers in their names."""

import itertools
import re
import statistics
from collections.abc import Collection, Sequence
from decimal import Decimal
from typing import Any

_WHOLE = re.compile(r"(\d+)")
_DECIMAL = re.compile(r"((?<!\d\.)\d+\.\d+(?!\.?\d)|\d+)")  # 1.2.3 is three numbers
_ENDING = re.compile(r"(.*[-_ ]|.*[^\d.](?=\d+$))([^-_ ]+)")  # the last word, or else number
_LEAST_TIMESTAMP = 10**9


def in_order(stems: Collection[str]) -> dict[str, list[Any]]:
    """Each name with its texts and numbers, so that 2 comes before 10, and 1.25 before 1.5."""
    tails = {tail for stem in stems for tail in re.findall(r"\d\.(\d+)", stem)}
    # Decimals of unequal length are not written with a closing zero: 1.9 and 1.10 are counters.
    counters = len(set(map(len, tails))) > 1 and any(t[1:].endswith("0") for t in tails)
    split = (_WHOLE if counters else _DECIMAL).split
    keys: dict[str, list[Any]] = {stem: split(stem) for stem in sorted(stems)}
    for key in keys.values():
        key[1::2] = [Decimal(text) if "." in text else int(text) for text in key[1::2]]
    return dict(sorted(keys.items(), key=lambda item: item[1]))


def gaps(frames: dict[str, list[Any]]) -> dict[str, str | None]:
    """The frames of `in_order` after which one is left out, each with that one's name.

    The name is None for timestamps, which may be uneven with no frame lost.
    """
    if len(frames) < 3 or len(set(map(len, frames.values()))) > 1:
        return {}
    columns = enumerate(zip(*frames.values(), strict=True))
    varying = [(place, column) for place, column in columns if len(set(column)) > 1]
    if len(varying) != 1 or varying[0][0] % 2 == 0:
        return {}
    ((place, numbers),) = varying
    steps = [later - earlier for earlier, later in itertools.pairwise(numbers)]
    least = min(steps)
    counted = all(isinstance(number, int) and number < _LEAST_TIMESTAMP for number in numbers)
    counted = counted and least > 0 and not any(step % least for step in steps)
    usual = least if counted else statistics.median_low(steps)
    return {
        stem: _renumbered(stem, sum(map(_pieces, frames[stem][:place])), least) if counted else None
        for stem, step in zip(frames, steps, strict=False)
        if 2 * step > 3 * usual
    }


def restarts(stems: Sequence[str]) -> list[str]:
    """The frames after which the endings of the names start again, as in a_0, a_1, b_0, b_1."""
    parts = [_ENDING.fullmatch(stem) for stem in stems]
    named = [(match[0], match[1], match[2]) for match in parts if match]
    clips = [list(clip) for _, clip in itertools.groupby(named, lambda each: each[1])]
    clips = [clip for clip in clips if len(clip) > 1]
    if len(named) < len(stems) or len({clip[0][2] for clip in clips}) != 1 or len(clips) < 2:
        return []
    return [stem for (stem, name, _), (_, other, _) in itertools.pairwise(named) if name != other]


def _pieces(part: Any) -> int:
    """How many parts `_WHOLE` cuts a text or a number into."""
    return 3 if isinstance(part, Decimal) else 1


def _renumbered(stem: str, place: int, step: int) -> str:
    parts = _WHOLE.split(stem)
    parts[place] = str(int(parts[place]) + step).zfill(len(parts[place]))
    return "".join(parts)
