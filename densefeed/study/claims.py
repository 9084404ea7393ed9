"""Who may write to a folder. A claim is a lock of the system's, so it ends with its process."""

import errno
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from densefeed.errors import warn

if sys.platform == "win32":
    from filelock import FileLock, Timeout
else:
    import fcntl

CLAIM = ".claim"
_SECONDS_BETWEEN_TRIES = 0.2


@contextmanager
def claimed(path: Path, keep_waiting: Callable[[], bool] = lambda: False) -> Iterator[bool]:
    """Yields whether the lock at `path` is this process's now."""
    with ExitStack() as held:
        while not (ours := _take(path, held)) and keep_waiting():
            time.sleep(_SECONDS_BETWEEN_TRIES)
        yield ours


def _take(path: Path, held: ExitStack) -> bool:
    if sys.platform == "win32":
        try:
            held.enter_context(FileLock(path, timeout=0))
        except Timeout:
            return False
        return True
    file = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        # Not flock: forked workers inherit that, and they may outlive a job that is killed.
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        if error.errno in (errno.EACCES, errno.EAGAIN):
            os.close(file)
            return False
        warn(
            f"The run's folder is on a file system that has no locks ({error.strerror}). Start no"
            " second command on it until this one has ended."
        )
    held.callback(os.close, file)
    return True
