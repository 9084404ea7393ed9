"""Checks a dataclass's settings against their annotations, and says how to fix a wrong one."""

import functools
import inspect
import numbers
import os
import sys
import types
import typing
from collections.abc import Callable, Mapping, MutableSequence, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Generic, Literal, TypeVar

from densefeed.errors import ConfigError


@dataclass(frozen=True)
class Expect:
    """An annotation that adds a condition to a type. `words` describes a valid value."""

    words: str
    holds: Callable[[Any], bool] = lambda _: True


Count = Annotated[int, Expect("a whole number, 1 or more (below 2^63)", lambda n: 1 <= n < 2**63)]
Natural = Annotated[int, Expect("a whole number, 0 or more", lambda n: n >= 0)]
Positive = Annotated[float, Expect("a number above 0", lambda x: x > 0)]
NonNegative = Annotated[float, Expect("a number, 0 or more", lambda x: x >= 0)]
Probability = Annotated[float, Expect("a number from 0 to 1", lambda x: 0 <= x <= 1)]
Fraction = Annotated[float, Expect("a number from 0 to below 1", lambda x: 0 <= x < 1)]
Size = Annotated[
    tuple[int, int],
    Expect(
        "[height,width] in pixels (1 to 16384), such as [368,496]",
        lambda size: min(size) >= 1 and max(size) <= 16384,
    ),
]
Range = Annotated[
    tuple[float, float], Expect("[low,high] with low <= high", lambda ends: ends[0] <= ends[1])
]
Location = Annotated[str | Path, Expect("a path")]

_T = TypeVar("_T")
# The name of a config option. It never passes `check_fields`, because a DataModule replaces each
# name with its object before that check.
_OptionName = Annotated[str, Expect("", lambda _: False)]

if TYPE_CHECKING:

    class Option(Generic[_T]):
        """A setting that may be assigned a config option's name, but reads as an object or None."""

        def __get__(self, instance: object, owner: type) -> _T | None: ...

        def __set__(self, instance: object, value: _T | str | None) -> None: ...
else:
    Option = _T | _OptionName | None

NO_OPTION: Any = None
"""The default of an `Option`."""


class Subclassable:
    """A base class that is not a dataclass, since LightningCLI refuses a `class_path` for those."""


_WORDS = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    types.NoneType: "null",
}


class SettingError(ConfigError):
    """One field's value is wrong. The command line replaces `owner` with the config's key."""

    def __init__(self, owner: str, field: str, problem: str) -> None:
        super().__init__(owner, field, problem)
        self.owner, self.field, self.problem = owner, field, problem

    def __str__(self) -> str:
        name = f"{self.owner}.{self.field}" if self.owner else self.field
        return f"{name} {self.problem}"


def check_fields(instance: object) -> None:
    """Check the fields that densefeed's classes declare, and turn lists into tuples."""
    for name, hint in _hints(type(instance)).items():  # type: ignore[arg-type]
        value = getattr(instance, name)
        try:
            object.__setattr__(instance, name, _coerce(value, hint))
        except _MismatchError as mismatch:
            problem = f"is {value!r}, but must be {_describe(hint)}.{mismatch}"
            raise SettingError(type(instance).__name__, name, problem) from None


def refused_text(instance: object) -> dict[str, str]:
    """The fields that hold text which `check_fields` would refuse."""
    refused = {}
    for name, hint in _hints(type(instance)).items():  # type: ignore[arg-type]
        if isinstance(value := getattr(instance, name), str):
            try:
                _coerce(value, hint)
            except _MismatchError:
                refused[name] = value
    return refused


def accepted_values(cls: type) -> dict[str, str]:
    """A description of each field's valid values, worded as in the error messages."""
    return {name: _describe(hint) for name, hint in _hints(cls).items()}


class _MismatchError(Exception):
    """A value does not match its annotation. The message, if any, is advice for the user."""


@functools.cache
def _hints(cls: type) -> dict[str, Any]:
    # The fields of a user's subclass are skipped, since they may have any annotation.
    ours = next(base for base in cls.__mro__ if base.__module__.startswith("densefeed."))
    hints: dict[str, Any] = {}
    for base in reversed(ours.__mro__):
        if "__dataclass_fields__" in vars(base):
            hints |= inspect.get_annotations(base)
    return {
        name: hint for name, hint in hints.items() if typing.get_origin(hint) is not typing.ClassVar
    }


def _coerce(value: Any, hint: Any) -> Any:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is Annotated:
        value = _coerce(value, arguments[0])
        if all(rule.holds(value) for rule in arguments[1:]):
            return value
    elif origin in (typing.Union, types.UnionType):
        advice = ""
        for member in arguments:
            try:
                return _coerce(value, member)
            except _MismatchError as mismatch:
                advice = advice or str(mismatch)
        raise _MismatchError(advice)
    elif origin is Literal:
        if any(type(value) is type(choice) and value == choice for choice in arguments):
            return value
    elif origin in (tuple, Sequence):
        items = value.tolist() if hasattr(value, "tolist") else value
        if isinstance(items, Sequence) and not isinstance(items, str):
            any_length = origin is Sequence or arguments[-1] is Ellipsis
            members = arguments[:1] * len(items) if any_length else arguments
            if len(members) == len(items):
                return tuple(map(_coerce, items, members))
    elif origin is Mapping:
        if isinstance(value, Mapping):
            return {_coerce(k, arguments[0]): _coerce(v, arguments[1]) for k, v in value.items()}
    else:
        return _coerce_plain(value, origin or hint)
    raise _MismatchError


def _coerce_plain(value: Any, kind: Any) -> Any:
    number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if kind is int or kind is float:
        # An integer may be of any size. Other numbers must be finite, and convert without loss.
        whole = kind is int and isinstance(value, numbers.Integral)
        if number and (whole or abs(value) <= sys.float_info.max) and kind(value) == value:
            return kind(value)
    elif kind is Path and isinstance(value, os.PathLike):
        return Path(value)
    elif kind is Any and isinstance(value, MutableSequence):  # such as a ListConfig
        return list(value)
    elif kind is Any or not isinstance(kind, type) or isinstance(value, kind):
        return value
    elif kind is str and isinstance(value, numbers.Real):
        raise _MismatchError(
            " A name such as 0001, 2011_09_26 or off is read as a number or a boolean unless it is"
            " quoted: write \"key='0001'\" or \"key=['0001']\"."
        )
    raise _MismatchError


def _describe(hint: Any) -> str:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is Annotated:
        return str(arguments[-1].words)
    if origin in (typing.Union, types.UnionType):
        return ", or ".join(_describe(member) for member in arguments if member != _OptionName)
    if origin is Literal:
        return "one of " + ", ".join(map(str, arguments))
    if origin in (tuple, Sequence):
        count = "" if origin is Sequence or arguments[-1] is Ellipsis else f" of {len(arguments)}"
        return f"a list{count} (each {_describe(arguments[0])})"
    if origin is Mapping:
        return f"names, each with {_describe(arguments[1])}"
    return _WORDS.get(hint, f"a {(origin or hint).__name__}")
