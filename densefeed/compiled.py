"""Compiles numeric kernels with numba, and caches them on disk.

This is the only module that uses numba's private cache and compiler interfaces.
"""

import functools
import hashlib
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import llvmlite
import numba
import numpy as np
from numba.core.caching import IndexDataCacheFile, NullCache
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from densefeed.errors import ConfigError, warn
from densefeed.fingerprint import Fingerprint
from densefeed.storage.locks import lock_if_possible
from densefeed.terminal import say
from densefeed.user_cache import user_cache, writable_user_cache

FORMAT_VERSION = 1

_F = TypeVar("_F", bound=Callable[..., Any])

_FOLDER = f"compiled-v{FORMAT_VERSION}"
_MOST_SECONDS_WAITED = 60
_VERSIONS = (sys.implementation.cache_tag, numba.__version__, llvmlite.__version__, np.__version__)
_KNOWN_BY_VERSION = {"numba", "llvmlite", "numpy", *sys.stdlib_module_names}
_COMPILER_SETTINGS = (
    *("OPT", "BOUNDSCHECK", "LOOP_VECTORIZE", "SLP_VECTORIZE", "ENABLE_AVX", "USING_SVML"),
    *("DEBUGINFO_DEFAULT", "DEBUG_NRT", "EXTEND_VARIABLE_LIFETIMES"),
)


def kernel(function: _F) -> _F:
    """Compile a function that releases the GIL.

    There is no fastmath, which would delete NaN checks. Nothing checks bounds, so a kernel must
    clamp its own indices.
    """
    return _compiled(function, nogil=True)


def brief_kernel(function: _F) -> _F:
    """A kernel of a few microseconds. It keeps the GIL, as handing that over takes longer."""
    return _compiled(function, nogil=False)


def _compiled(function: _F, nogil: bool) -> _F:
    dispatcher = numba.njit(function, nogil=nogil, error_model="numpy")
    cache = dispatcher._cache = _KernelCache(dispatcher)
    compile_signature = dispatcher.compile

    def compile_in_turn(signature: Any) -> Any:
        with global_compiler_lock, cache.turn:
            return compile_signature(signature)

    dispatcher.compile = compile_in_turn
    return cast(_F, dispatcher)


def prepare_for_fork() -> None:
    """Set numba up once, and not in each child. It takes longer than loading the kernels does."""
    with global_compiler_lock:
        cpu_target.typing_context.refresh()
        cpu_target.target_context.refresh()


# A child must not inherit the compiler in the middle of another thread's work.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


class _KernelCache(NullCache):  # type: ignore[misc]
    """Replaces numba's cache, which overlooks changed settings and changed callees in other files.

    Each signature has its own index file. With a shared index, two processes that compile at once
    could save different code under the same file number.

    Attributes:
        turn: Holds a kernel's lock from a miss until the kernel is saved. Workers and ranks that
            need the same kernel wait for it, so that it is compiled once.
    """

    def __init__(self, dispatcher: Any) -> None:
        self._dispatcher = dispatcher
        self.turn = ExitStack()

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        name = self._name(signature, context.codegen())
        with suppress(ConfigError, OSError):  # `save_overload` warns if there is no usable folder
            if result := _load(name, signature, context):
                return result
            *_, folder = _folders()
            (folder / "locks").mkdir(parents=True, exist_ok=True)
            self._wait_for_turn(folder / "locks" / name)
            if result := _load(name, signature, context):
                return result
            announce_compiling()
        return None

    def _wait_for_turn(self, lock: Path) -> None:
        """The wait is limited, since the process that holds the lock may have been suspended."""
        deadline = time.monotonic() + _MOST_SECONDS_WAITED
        while not self.turn.enter_context(lock_if_possible(lock, wait=False)):
            if time.monotonic() > deadline:
                return
            time.sleep(0.05)

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:  # addresses, which hold only in this process
            return
        try:
            *_, folder = _folders()
        except ConfigError as error:
            _warn_once(str(error))
            return
        try:
            folder.mkdir(parents=True, exist_ok=True)
            entry = _entry(folder, self._name(signature, result.codegen))
            entry.flush()
            entry.save(signature, result._reduce())
        except OSError as error:
            _warn_once(
                f"Compiled code cannot be kept in {folder}: {error.strerror}. Each run compiles"
                " it again, until $NUMBA_CACHE_DIR names a folder that you can write."
            )

    def _name(self, signature: Any, codegen: Any) -> str:
        settings = [getattr(numba.config, name, None) for name in _COMPILER_SETTINGS]
        fields = [getattr(argument, "fields", None) for argument in signature]  # of named tuples
        facts = [_VERSIONS, codegen.magic_tuple(), settings, signature, fields]
        facts.append(Fingerprint(self._dispatcher, _KNOWN_BY_VERSION).digest)
        digest = hashlib.blake2b(repr(facts).encode(), digest_size=16).hexdigest()
        return f"{self._dispatcher.__name__}-{digest}"


def _load(name: str, signature: Any, context: Any) -> Any:
    for folder in _folders():
        with suppress(Exception):  # whatever is wrong with an entry, compiling replaces it
            if stored := _entry(folder, name).load(signature):
                return CompileResult._rebuild(context, *stored)
    return None


def _folders() -> Iterator[Path]:
    """The cache folders to read. Only the last is written, since a container's may be read-only."""
    if numba.config.CACHE_DIR:
        yield Path(numba.config.CACHE_DIR, "densefeed", _FOLDER)
        return
    if usual := user_cache():
        yield usual / _FOLDER
    if (writable := writable_user_cache()) != usual:
        yield writable / _FOLDER


def _entry(folder: Path, name: str) -> Any:
    return IndexDataCacheFile(str(folder), name, source_stamp=None)


@functools.cache
def announce_compiling() -> None:
    """Explain the pause, once in each process."""
    say("Compiling code for this CPU. This happens once for each feature that you use.", error=True)


@functools.cache
def _warn_once(message: str) -> None:
    warn(message)
