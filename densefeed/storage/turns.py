"""Lets many threads wait for a network while only a few of them compute."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

_MOST_SECONDS_WAITED = 1.0
_own = threading.local()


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
