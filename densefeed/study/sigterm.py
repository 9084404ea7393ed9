"""What this process does on SIGTERM, which is how a cluster asks for its machine back."""

import multiprocessing
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

received = False


@contextmanager
def handled(action: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Call `action` on the first SIGTERM, or at once if it has come. By default it is only noted.

    Launchers repeat the signal, which must not cut short what the first one began.
    """

    def handler(*_: object) -> None:
        global received
        if not received:
            received = True
            action()

    if threading.current_thread() is not threading.main_thread():  # which alone gets signals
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
    """Ask the jobs that run side by side to stop, and give them the time to."""
    if not (workers := multiprocessing.active_children()):
        interrupt()
    for worker in workers:
        worker.terminate()
