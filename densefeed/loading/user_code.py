"""What a loader must know about a user's code before it forks workers that keep a copy of it."""

import dataclasses
import functools
import itertools
import sys
from collections import deque
from collections.abc import Iterable
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from densefeed.loading.pipeline import Source

_KNOWN_PACKAGES = {"densefeed", "numpy", *sys.stdlib_module_names}
_PLAIN = (bool, int, float, str, bytes, type(None), np.generic)
_MOST_OBJECTS, _MOST_MEMBERS, _MOST_ARRAY_BYTES = 5000, 200, 4096


class Snapshot(NamedTuple):
    """A source's steps and settings at one context.

    Attributes:
        state: A hash of the values that they hold or refer to. It differs after a step's attribute
            was assigned, or a variable that a user's function reads.
        has_user_code: Whether any of the code is a user's or another library's. Such code may use
            the global random generators.
    """

    state: int
    has_user_code: bool


def snapshot(source: Source) -> Snapshot:
    """Looks at the nearest few thousand objects, since a step may refer to a whole model."""
    pipeline, values, seen = source.pipeline, [], set()
    has_user_code = pipeline.reads_with_users_code
    waiting: deque[Any] = deque([pipeline, source.alter])
    while waiting and len(seen) < _MOST_OBJECTS:
        item = waiting.popleft()
        if isinstance(item, _PLAIN):
            values.append(repr(item))
        elif id(item) not in seen and item is not getattr(pipeline, "reader", None):
            seen.add(id(item))
            if isinstance(item, np.ndarray):
                values.append(
                    repr(item.tobytes() if item.nbytes <= _MOST_ARRAY_BYTES else id(item))
                )
            else:
                values.append(type(item).__name__)
                has_user_code |= _package(item) not in _KNOWN_PACKAGES
                waiting.extend(itertools.islice(_members(item), _MOST_MEMBERS))
    return Snapshot(hash(tuple(values)), has_user_code)


def _package(item: object) -> str:
    module = item.__module__ if isinstance(item, FunctionType) else type(item).__module__
    return str(module).partition(".")[0]


def _members(item: Any) -> Iterable[Any]:
    if isinstance(item, dict):
        return itertools.chain.from_iterable(item.items())
    if isinstance(item, list | tuple):
        return item
    if isinstance(item, functools.partial):
        return item.func, item.args, item.keywords
    if isinstance(item, MethodType):
        return item.__self__, item.__func__
    if isinstance(item, FunctionType):
        return () if _package(item) in _KNOWN_PACKAGES else _read_by(item)
    if isinstance(item, type | ModuleType):
        return ()
    if _package(item) == "densefeed" and dataclasses.is_dataclass(item):
        # Its other attributes are worked out from these, some of them only on first use.
        return [getattr(item, field.name, None) for field in dataclasses.fields(item)]
    if _package(item) in _KNOWN_PACKAGES - {"densefeed", "types", "argparse"}:
        return ()
    members = list(getattr(item, "__dict__", {}).values())
    if _package(item) not in _KNOWN_PACKAGES:  # a user's methods may read global variables too
        members += [each for each in vars(type(item)).values() if isinstance(each, FunctionType)]
    return members


def _read_by(function: FunctionType) -> list[Any]:
    """A function's code, defaults and closure, and the global variables that it names."""
    members: list[Any] = [id(function.__code__), function.__defaults__, function.__kwdefaults__]
    for cell in function.__closure__ or ():
        try:
            members.append(cell.cell_contents)
        except ValueError:  # the variable has not been assigned yet
            members.append(None)
    return members + [function.__globals__.get(name) for name in _names(function.__code__)]


def _names(code: CodeType) -> list[str]:
    inner = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return [*code.co_names, *itertools.chain.from_iterable(map(_names, inner))]
