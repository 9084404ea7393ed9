"""File locks. The operating system releases a lock when the process that holds it ends."""

import errno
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
def lock_if_possible(path: Path, wait: bool = True) -> Iterator[bool]:
    """A lock that avoids duplicate work. Yields False only if it is taken and `wait` is false.

    No result may depend on this lock. A cluster's file system may have no locks, or locks that
    hold only within one node.
    """
    with ExitStack() as held:
        try:
            ours = _take(path, held, wait=wait, per_process=False)
        except OSError:
            ours = True
        yield ours


@contextmanager
def claimed(path: Path, keep_waiting: Callable[[], bool] = lambda: False) -> Iterator[bool]:
    """Lock a run's folder for writing. Yields whether this process has got the lock."""
    path.touch()  # so that a read-only folder raises, and is not mistaken for one without locks
    with ExitStack() as held:
        try:
            while not (ours := _take(path, held, wait=False, per_process=True)) and keep_waiting():
                time.sleep(_SECONDS_BETWEEN_TRIES)
        except OSError as error:
            ours = True
            warn(
                f"The run's folder is on a file system that has no locks ({error.strerror}). Start"
                " no second command on it until this one has ended."
            )
        yield ours


def _take(path: Path, held: ExitStack, wait: bool, per_process: bool) -> bool:
    """Add the lock to `held`, or return False if it is taken. Raises OSError if locks don't work.

    Forked workers, which may outlive a killed job, do not inherit a `per_process` lock. A lock that
    is not `per_process` also excludes the other threads of this process.
    """
    if sys.platform == "win32":
        try:
            held.enter_context(FileLock(path, timeout=-1 if wait else 0))
        except Timeout:
            return False
        return True
    # Not filelock: on a file system with no locks it may wait for ever, or use a marker file that
    # a killed job leaves behind.
    lock = fcntl.lockf if per_process else fcntl.flock
    with ExitStack() as opened:
        file = opened.enter_context(path.open("ab"))
        try:
            lock(file, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EAGAIN):
                return False
            raise
        opened.callback(lock, file, fcntl.LOCK_UN)  # a fork may keep the file open
        held.enter_context(opened.pop_all())
    return True
