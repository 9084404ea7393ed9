"""Lets many threads wait for a network while only a few of them compute."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

_T = TypeVar("_T")
_R = TypeVar("_R")

_MOST_SECONDS_WAITED = 1.0
_AT_ONCE = 32
_own = threading.local()


def overlapped(read: Callable[[_T], _R], items: Iterable[_T], remote: bool) -> list[_R]:
    """`read` of each item, in order. For `remote` files, many are under way at once."""
    if not remote:
        return list(map(read, items))
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        return list(pool.map(read, items))


@contextmanager
def taking_turn(cores: threading.Semaphore) -> Iterator[None]:
    """Hold one of `cores`, but for any time spent `waiting`."""
    cores.acquire()
    _own.cores = cores
    try:
        yield
    finally:
        if vars(_own).pop("cores", None):
            cores.release()


@contextmanager
def waiting() -> Iterator[None]:
    """Give up this thread's turn meanwhile, if it has one."""
    if cores := vars(_own).pop("cores", None):
        cores.release()
    try:
        yield
    finally:
        # Not for ever: those whose turn it is may be waiting for a lock that this thread holds.
        if cores and cores.acquire(timeout=_MOST_SECONDS_WAITED):
            _own.cores = cores
