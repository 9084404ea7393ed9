"""Handles SIGTERM, which a cluster sends before it ends a job."""

import multiprocessing
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

received = False


@contextmanager
def handled(action: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Set `received` and call `action` on the first SIGTERM, or at once if it has already come.

    Later signals are ignored, since launchers repeat SIGTERM while the job is still saving.
    """

    def handler(*_: object) -> None:
        global received
        if not received:
            received = True
            action()

    if threading.current_thread() is not threading.main_thread():  # it gets no signals
        yield
        return
    before = signal.signal(signal.SIGTERM, handler)
    try:
        if received:
            action()
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def interrupt() -> None:
    raise KeyboardInterrupt


def stop_jobs() -> None:
    """Send SIGTERM to parallel jobs, so that they can save. If there are none, stop this one."""
    if not (workers := multiprocessing.active_children()):
        interrupt()
    for worker in workers:
        worker.terminate()
