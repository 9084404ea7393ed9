"""Inspects a source's steps before workers are forked, since each worker gets a copy of them.

A copy is right only while the original stays the same, and only if it holds plain data. So the
loader walks through all that the steps refer to, at the start of each pass.
"""

import dataclasses
import dis
import enum
import functools
import inspect
import io
import itertools
import logging
import pathlib
import random
import re
import socket
import sys
import zlib
from collections import deque
from collections.abc import Iterable
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch

from densefeed.loading.pipeline import Source
from densefeed.walk import Walk, held_by, instructions, package_of

_OUR_PACKAGES = {"densefeed", "numpy", *sys.stdlib_module_names}
_WRAPPED_LIBRARIES = ("albumentations", "torchvision")  # our wrapper makes their state harmless
_VALUES = (
    *(range, slice, enum.Enum, re.Pattern, pathlib.PurePath),
    *(np.generic, np.dtype, torch.dtype, torch.device),
)
_NOT_COPYABLE = (io.IOBase, socket.socket, random.Random)
_LIVE_CLASSES = {"Trainer", "LightningDataModule"}
_MOST_OBJECTS, _MOST_VALUES, _MOST_ARRAY_BYTES = 5_000, 1_000_000, 1 << 28


class Snapshot(NamedTuple):
    """A source's steps and settings at one moment.

    Attributes:
        state: A hash of the values that they hold or refer to. It differs after a step's attribute
            was assigned, or a variable that a user's function reads.
        has_user_code: Whether any of the code is a user's or another library's. Such code may use
            the global random generators.
        obstacle: Something that a user's code refers to and that a fork cannot copy or follow, such
            as an open file, a lock, a random generator or the Trainer. It is "" if there is none.
    """

    state: int
    has_user_code: bool
    obstacle: str


def snapshot(source: Source) -> Snapshot:
    reader = getattr(source.pipeline, "reader", None)
    ours, users = _Inspection(reader, by_user=False), _Inspection(reader, by_user=True)
    state = ours.state([source.pipeline, source.alter]), users.state(ours.users_objects)
    has_user_code = source.pipeline.reads_with_users_code or ours.has_foreign_code
    return Snapshot(hash(state), has_user_code, users.obstacle)


class _Inspection(Walk):
    """Walks over the objects that a source's steps refer to.

    With `by_user`, it follows everything. Otherwise it stops at each of the user's objects.

    Attributes:
        users_objects: The user's objects at which it stopped.
        obstacle: The first thing that it could not follow, as `Snapshot` describes it.
    """

    nearest_first = True

    def __init__(self, reader: Any, by_user: bool) -> None:
        super().__init__()
        self._reader, self._by_user = reader, by_user
        self._objects = self._values = 0
        self.has_foreign_code = False
        self.users_objects: list[Any] = []
        self.obstacle = ""

    def state(self, roots: list[Any]) -> int:
        return hash(tuple(map(repr, self.facts(roots))))

    def describe(self, value: Any) -> tuple[object, list[Any]]:
        if isinstance(value, _VALUES):
            return value, []
        package, kind = _package(value), type(value).__name__
        if value is self._reader and package == "densefeed":
            return kind, []
        self.has_foreign_code |= package not in _OUR_PACKAGES
        if not (self._by_user or package in _OUR_PACKAGES or package in _WRAPPED_LIBRARIES):
            self.users_objects.append(value)
            return kind, []
        if (members := _members(value, self._by_user)) is None:
            self.obstacle = self.obstacle or f"an object of the class {kind}"
            return kind, []
        parts = list(itertools.islice(members, _MOST_VALUES + 1))
        self._objects, self._values = self._objects + 1, self._values + len(parts)
        if self._objects > _MOST_OBJECTS or self._values > _MOST_VALUES:
            self.obstacle = self.obstacle or "more objects than can be checked for changes"
            return kind, []
        return kind, parts


def _package(item: object) -> str:
    module = item.__module__ if isinstance(item, FunctionType | type) else type(item).__module__
    return package_of(str(module))


def _is_installed(module: str) -> bool:
    """Whether a module is a library's, whose variables a training run does not assign."""
    if package_of(module) in _OUR_PACKAGES:
        return True
    return "-packages" in str(getattr(sys.modules.get(module), "__file__", ""))


def _members(item: Any, by_user: bool) -> Iterable[Any] | None:
    """All that `item`'s behaviour depends on, or None if that cannot be seen or copied."""
    if isinstance(item, np.ndarray):
        if not by_user:
            return [id(item)]
        if item.dtype.hasobject or item.nbytes > _MOST_ARRAY_BYTES:
            return None if item.flags.writeable else [id(item)]
        return [zlib.crc32(item.tobytes())]
    if isinstance(item, torch.Tensor):
        if item.device.type != "cpu":
            return None
        return _members(item.detach().contiguous().view(-1).view(torch.uint8).numpy(), by_user)
    if isinstance(item, dict):
        return itertools.chain.from_iterable(item.items())
    if isinstance(item, list | tuple | set | frozenset | deque):
        return item
    if isinstance(item, FunctionType | MethodType | functools.partial | property | type):
        return _members_of_code(item)
    if isinstance(item, ModuleType | logging.Logger) or item is sys.stdout or item is sys.stderr:
        return ()
    classes = type(item).__mro__
    if isinstance(item, _NOT_COPYABLE) or _LIVE_CLASSES & {cls.__name__ for cls in classes}:
        return None
    if _package(item) == "densefeed" and dataclasses.is_dataclass(item):
        # Its other attributes are worked out from these, some of them only on first use.
        return [getattr(item, field.name, None) for field in dataclasses.fields(item)]
    if _is_installed(type(item).__module__):
        if "__wrapped__" in dir(item):  # a compiled or decorated function
            return [item.__wrapped__]
        if callable(item) and (inspect.isroutine(item) or isinstance(item, np.ufunc)):
            return ()
    slots = [name for cls in classes for name in vars(cls).get("__slots__", ())]
    if not slots and not hasattr(item, "__dict__"):
        return () if type(item) is object else None
    attributes = getattr(item, "__dict__", {}).values()
    return [type(item), *attributes, *(getattr(item, name, None) for name in slots)]


def _members_of_code(item: Any) -> Iterable[Any]:
    if isinstance(item, functools.partial):
        return item.func, item.args, item.keywords
    if isinstance(item, property):
        return [item.fget]
    if isinstance(item, MethodType):
        # Workers seed the global generators, whose methods `random` and `np.random` export.
        if any(item is getattr(module, item.__name__, None) for module in (random, np.random)):
            return ()
        return item.__self__, item.__func__
    if _is_installed(str(item.__module__)):
        return [getattr(item, "__wrapped__", None)]
    if isinstance(item, type):
        own = [value for name, value in vars(item).items() if not _is_special(name, value)]
        return [*item.__bases__, *own]
    code, *held = held_by(item)
    members: list[Any] = [id(code), *held]
    names = dict.fromkeys(each.argval for each in instructions(code) if each.opcode in dis.hasname)
    for name in names:
        if name in item.__globals__:
            members.append(item.__globals__[name])
        elif name in sys.modules and not _is_installed(name):  # it may be imported in the function
            members.append(sys.modules[name])
    modules = {each for each in members if isinstance(each, ModuleType)}
    for module in sorted(modules, key=id):
        attributes = [vars(module)[name] for name in names if name in vars(module)]
        members += [a for a in attributes if not (callable(a) and _is_installed(module.__name__))]
    return members


def _is_special(name: str, value: Any) -> bool:
    """Whether Python, and not the user, has put this attribute on a class."""
    if name == "__call__":
        return False
    return name.startswith(("__", "_abc_")) or isinstance(value, MemberDescriptorType)
