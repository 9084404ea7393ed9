"""Locks that save work between jobs. No result may depend on one."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

if sys.platform == "win32":
    from filelock import FileLock
else:
    import fcntl


@contextmanager
def lock_if_possible(path: Path) -> Iterator[None]:
    """A cluster's file system may have no locks, or locks that hold only within one node."""
    with ExitStack() as held:
        with suppress(OSError):
            if sys.platform == "win32":
                held.enter_context(FileLock(path))
            else:
                # With no locks, filelock fails, waits for ever, or turns to a marker file that a
                # killed job leaves behind, depending on its version and on the error.
                file = held.enter_context(path.open("ab"))
                fcntl.flock(file, fcntl.LOCK_EX)
                held.callback(fcntl.flock, file, fcntl.LOCK_UN)  # a fork may keep the file open
        yield
