"""A digest of a function or class, including the code and values that it uses, for cache keys."""

import functools
import hashlib
import inspect
import re
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from densefeed.walk import Walk, held_by, instructions, package_of

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
# The attributes in which decorators, partials, properties and bound methods keep their function.
_WRAPPED = ("__wrapped__", "func", "args", "keywords", "fget", "__func__", "__self__", "pyfunc")
_PARTS = (*_WRAPPED, "targetoptions")  # the last holds a numba kernel's compiler options


class Fingerprint(Walk):
    """The `digest` is the same in every process that has loaded the same code.

    Calls into the packages in `libraries` are not followed. By default these are densefeed, the
    standard library and the installed packages that have a `__version__`. The digest is of the
    loaded code, so it covers neither the files that the code reads nor later edits of its source.
    """

    def __init__(self, root: Any, libraries: Collection[str] | None = None) -> None:
        super().__init__()
        self._libraries = libraries
        self._own_package = package_of(root.__module__)
        self._bindings: list[tuple[Callable[[], Any], Any]] = []
        self._names: set[str] = set()  # the attribute names that the code reads
        self._modules: dict[str, ModuleType] = {}
        digest = hashlib.blake2b(digest_size=8)
        for fact in self._all_facts(root):
            digest.update(f"{fact!a}\0".encode())
        self.digest = digest.hexdigest()

    def is_current(self) -> bool:
        """False once a name that the code uses is defined again, as happens in a notebook."""
        return all(look_up() is value for look_up, value in self._bindings)

    def _all_facts(self, root: Any) -> Iterator[object]:
        pending, followed = [root], set[tuple[str, str]]()
        while pending:
            yield from self.facts(pending)
            # All the code has been read, so the attributes that it uses of modules are now known.
            pending = []
            for module_name, module in list(self._modules.items()):
                for name in sorted(self._names & vars(module).keys()):
                    if (module_name, name) not in followed:
                        followed.add((module_name, name))
                        pending.append(self._bound(vars(module), name))

    def describe(self, value: Any) -> tuple[object, list[Any]]:
        if isinstance(value, ModuleType):
            if (version := self._library_version(value.__name__)) is None:
                self._modules[value.__name__] = value
            return (value.__name__, version), []
        if isinstance(value, FunctionType | type):
            return self._describe_definition(value)
        if isinstance(value, CodeType):
            return (value.co_code, value.co_names, value.co_exceptiontable), [value.co_consts]
        if isinstance(value, tuple | list):
            return (type(value).__name__, getattr(value, "_fields", None)), list(value)
        if isinstance(value, dict):
            return "dict", list(value.items())
        if isinstance(value, set | frozenset):  # sorted, since the order differs between processes
            return "set", sorted(value, key=_text)
        if self._library_version(type(value).__module__) is None and hasattr(value, "__dict__"):
            return "instance", [type(value), vars(value)]
        if hasattr(value, "__array__"):  # an array's repr leaves values out
            with suppress(TypeError, ValueError, RuntimeError):
                if not (array := np.asarray(value)).dtype.hasobject:
                    contents = hashlib.blake2b(array.tobytes()).hexdigest()
                    return (array.dtype.str, array.shape, contents), []
        # The look-up is static, since a proxy or a mock would return new attributes for ever.
        names = [name for name in _PARTS if inspect.getattr_static(value, name, None) is not None]
        parts = [getattr(value, name, None) for name in names]
        return _text(value), [type(value), *parts]

    def _describe_definition(self, value: Any) -> tuple[object, list[Any]]:
        name = value.__qualname__
        if (version := self._library_version(value.__module__)) is not None:
            # A built-in decoder records changes to its output in `corrected`.
            return (name, version), [self._bound(vars(value), "corrected")]
        if isinstance(value, type):
            members = [
                (key, member)
                for key, member in vars(value).items()
                if not key.startswith("__") or isinstance(member, FunctionType)
            ]
            return name, [*value.__bases__, *members]
        self._bindings.append((functools.partial(getattr, value, "__code__"), value.__code__))
        return name, [*held_by(value), *self._used_by(value)]

    def _used_by(self, function: FunctionType) -> Iterator[Any]:
        """The globals that the function reads and the modules that it imports."""
        code = instructions(function.__code__)
        # A name that the function assigns, such as a counter, is its state and not its input.
        stored_globals = {each.argval for each in code if each.opname == "STORE_GLOBAL"}
        stored_attributes = {each.argval for each in code if each.opname == "STORE_ATTR"}
        for position, each in enumerate(code):
            if each.opname == "LOAD_GLOBAL" and each.argval not in stored_globals:
                yield self._bound(function.__globals__, each.argval)
            elif each.opname in ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM"):
                self._names |= {each.argval} - stored_attributes
            elif each.opname == "IMPORT_NAME":
                level, names = code[position - 2].argval, code[position - 1].argval
                with suppress(ImportError):
                    yield __import__(each.argval, function.__globals__, None, names, level)

    def _bound(self, namespace: Mapping[str, Any], name: str) -> Any:
        self._bindings.append((functools.partial(namespace.get, name), namespace.get(name)))
        return namespace.get(name)

    def _library_version(self, module: str | None) -> str | None:
        """The version of the module's library, "" if it needs none, or None for code to follow."""
        package = package_of(module)
        if self._libraries is not None:
            return "" if package in self._libraries else None
        if package == "densefeed":
            return ""
        if package == self._own_package:
            return None
        if package in sys.stdlib_module_names:
            return ""
        facts = getattr(sys.modules.get(package), "__dict__", {})
        installed = re.search("site-packages|dist-packages", str(facts.get("__file__")))
        return str(facts["__version__"]) if installed and "__version__" in facts else None


_known: dict[Any, Fingerprint] = {}


def fingerprint(definition: Any) -> str:
    """The digest of a function or a class. It is remembered until the code is redefined."""
    known = _known.get(definition)
    if known is None or not known.is_current():
        known = _known[definition] = Fingerprint(definition)
    return known.digest


def _text(value: object) -> str:
    return _ADDRESS.sub("", repr(value))
