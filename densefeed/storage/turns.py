"""Lets many threads wait for the network while only a few compute.

A semaphore counts the cores. A thread holds one for its turn, and gives it up during a request.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

_T = TypeVar("_T")
_R = TypeVar("_R")

_MOST_SECONDS_WAITED = 1.0
_AT_ONCE = 32
_this_thread = threading.local()


def overlapped(read: Callable[[_T], _R], items: Iterable[_T], remote: bool) -> list[_R]:
    """Call `read` on each item and keep the order. For `remote` files, many calls run at once."""
    if not remote:
        return list(map(read, items))
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        return list(pool.map(read, items))


@contextmanager
def taking_turn(cores: threading.Semaphore) -> Iterator[None]:
    """Hold one of `cores` in this context, except while the thread is inside `waiting`."""
    cores.acquire()
    _this_thread.cores = cores
    try:
        yield
    finally:
        if vars(_this_thread).pop("cores", None):
            cores.release()


@contextmanager
def waiting() -> Iterator[None]:
    """Release this thread's core in this context, if it holds one."""
    if cores := vars(_this_thread).pop("cores", None):
        cores.release()
    try:
        yield
    finally:
        # The wait is limited, since the threads with the cores may need a lock that this one holds.
        if cores and cores.acquire(timeout=_MOST_SECONDS_WAITED):
            _this_thread.cores = cores
