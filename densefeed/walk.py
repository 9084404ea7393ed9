"""Visits every object that a function or another object refers to, directly or indirectly.

`fingerprint.py` turns the walk into a cache key. `loading/user_code.py` uses it to notice changes
after workers have forked.
"""

import dis
import functools
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from types import CodeType
from typing import Any, ClassVar


class Walk:
    """Visits each object once. A subclass says what an object is, and what it refers to."""

    nearest_first: ClassVar[bool] = False
    """Whether the walk is breadth-first, which suits one that may be cut short."""

    def __init__(self) -> None:
        # Each visited value is kept alive here, so that Python cannot reuse its id.
        self._seen: dict[int, tuple[int, Any]] = {}

    def describe(self, value: Any) -> tuple[object, list[Any]]:
        """A fact that identifies `value` itself, and the values that it contains or uses."""
        raise NotImplementedError

    def facts(self, roots: Iterable[Any]) -> Iterator[object]:
        pending = deque(roots)
        while pending:
            value = pending.popleft() if self.nearest_first else pending.pop()
            if isinstance(value, str | bytes | int | float | complex | None):
                yield value
            elif id(value) in self._seen:
                yield "seen", self._seen[id(value)][0]
            else:
                if not isinstance(value, tuple | frozenset):  # their identity varies between runs
                    self._seen[id(value)] = len(self._seen), value
                fact, parts = self.describe(value)
                yield fact, len(parts)
                pending += parts


def held_by(function: Any) -> list[Any]:
    """A function's code, its defaults, and the values of its closure."""
    held = [function.__code__, function.__defaults__, function.__kwdefaults__]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # the variable has not been assigned yet
            held.append(cell.cell_contents)
    return held


@functools.lru_cache(maxsize=1024)
def instructions(code: CodeType) -> tuple[dis.Instruction, ...]:
    """The instructions of `code`, including those of inner functions and comprehensions."""
    found = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            found += instructions(constant)
    return tuple(found)


def package_of(module: str | None) -> str:
    return (module or "").partition(".")[0]
