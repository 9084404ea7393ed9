"""Thread pools that always end, and that have the cores to themselves."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import cv2

_NAME = "densefeed-worker"

_lock = threading.RLock()  # a pool may be closed by a garbage collection inside the lock
_opencv_threads: list[int] = []  # what each live pool found, so the first is the user's setting


@contextmanager
def thread_pool(
    count: int, start: Callable[[], None] | None = None
) -> Iterator[ThreadPoolExecutor]:
    """On leaving, drops the work that has not begun and waits for the rest.

    OpenCV's own threads are off meanwhile: they spin between calls, on cores that are all in use.
    """
    with _lock:
        _opencv_threads.append(cv2.getNumThreads())
        if len(_opencv_threads) == 1:  # the call is unsafe while another pool's workers run
            cv2.setNumThreads(0)
    pool = ThreadPoolExecutor(count, _NAME, start)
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
