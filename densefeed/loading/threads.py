"""Thread pools that always end, and that have the cores to themselves."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import cv2

from densefeed.storage.turns import taking_turn

_NAME = "densefeed-worker"
_WAITING_FOR_EACH, _MOST_WAITING = 32, 128

_lock = threading.RLock()  # a pool may be closed by a garbage collection inside the lock
_opencv_threads: list[int] = []  # what each live pool found, so the first is the user's setting


def samples_under_way(count: int, remote: bool) -> int:
    """How many it takes to keep `count` workers busy."""
    return max(2 * count, min(_WAITING_FOR_EACH * count, _MOST_WAITING) * remote)


class _TakingTurns(ThreadPoolExecutor):
    def __init__(self, count: int, name: str, start: Callable[[], None] | None) -> None:
        super().__init__(samples_under_way(count, remote=True), name, start)
        self._cores = threading.Semaphore(count)

    def submit(self, work: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        return super().submit(taking_turn(self._cores)(work), *args, **kwargs)


@contextmanager
def thread_pool(
    count: int, start: Callable[[], None] | None = None, remote: bool = False
) -> Iterator[ThreadPoolExecutor]:
    """On leaving, drops the work that has not begun and waits for the rest.

    OpenCV's own threads are off meanwhile: they spin between calls, on cores that are all in use.
    For `remote` files it has more threads, of which `count` compute while the others wait.
    """
    with _lock:
        _opencv_threads.append(cv2.getNumThreads())
        if len(_opencv_threads) == 1:  # the call is unsafe while another pool's workers run
            cv2.setNumThreads(0)
    pool = (_TakingTurns if remote else ThreadPoolExecutor)(count, _NAME, start)
    try:
        yield pool
    finally:
        # The garbage collector may close an abandoned loader on one of these very threads.
        on_worker = threading.current_thread().name.startswith(_NAME)
        pool.shutdown(wait=not on_worker, cancel_futures=True)
        with _lock:
            found = _opencv_threads.pop()
            if not _opencv_threads:
                cv2.setNumThreads(found)


def any_pool_lives() -> bool:
    return bool(_opencv_threads)
