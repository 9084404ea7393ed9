"""Pools of worker threads, and batches whose samples are made on several threads."""

import itertools
import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Any

import cv2

from densefeed.loading.batches import BatchMaker
from densefeed.loading.order import Key
from densefeed.loading.rows import Memory, Rows
from densefeed.storage.turns import taking_turn

_NAME = "densefeed-worker"
_WAITING_FOR_EACH, _MOST_WAITING = 32, 128  # threads for remote files: per worker, and in all
_MOST_SECONDS_TO_EXIT = 5

_lock = threading.RLock()  # a pool may be closed by a garbage collection inside the lock
# OpenCV's thread count at the start of each open pool. The first is the user's setting.
_opencv_threads: list[int] = []
_unfinished: set[Future[Any]] = set()
_started: set[threading.Thread] = set()


def samples_under_way(count: int, remote: bool) -> int:
    """How many samples must be in progress to keep `count` workers busy."""
    if remote:
        return max(2 * count, min(_WAITING_FOR_EACH * count, _MOST_WAITING))
    return 2 * count


class _Pool(ThreadPoolExecutor):
    """A pool of `count` threads. For `remote` files it has more, but only `count` run at once."""

    def __init__(self, count: int, start: Callable[[], None] | None, remote: bool) -> None:
        def start_thread() -> None:
            _started.add(threading.current_thread())
            if start:
                start()

        _forget_exited_threads()
        super().__init__(samples_under_way(count, remote) if remote else count, _NAME, start_thread)
        self._cores = threading.Semaphore(count) if remote else None

    def submit(self, work: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        if self._cores:
            work = taking_turn(self._cores)(work)
        future = super().submit(work, *args, **kwargs)
        _unfinished.add(future)
        future.add_done_callback(_unfinished.discard)
        return future


@contextmanager
def thread_pool(
    count: int, start: Callable[[], None] | None = None, remote: bool = False
) -> Iterator[ThreadPoolExecutor]:
    """Open a pool. Leaving the block cancels the work that has not begun, and awaits the rest."""
    with opencv_threads_off():
        pool = _Pool(count, start, remote)
        try:
            yield pool
        finally:
            # The garbage collector may close an abandoned loader on one of these very threads.
            on_worker = threading.current_thread().name.startswith(_NAME)
            pool.shutdown(wait=not on_worker, cancel_futures=True)


@contextmanager
def opencv_threads_off() -> Iterator[None]:
    """Switch OpenCV's threads off, since they waste CPU time between calls and hang in a fork."""
    with _lock:
        _opencv_threads.append(cv2.getNumThreads())
        if len(_opencv_threads) == 1:  # the call is unsafe while another pool's workers run
            cv2.setNumThreads(0)
    try:
        yield
    finally:
        with _lock:
            found = _opencv_threads.pop()
            if not _opencv_threads:
                cv2.setNumThreads(found)


def wait_for_idle() -> None:
    """Wait until no thread of any pool can be holding a lock, so that it is safe to fork."""
    while running := [future for future in _unfinished.copy() if not future.done()]:
        wait(running, timeout=0.1)  # `wait` is not told of a future that a shutdown cancels
    # A thread outlives its `join` briefly. It then frees OpenCV's data under a global mutex.
    # The wait is limited, because the system may have given its id to a new thread.
    deadline = time.monotonic() + _MOST_SECONDS_TO_EXIT
    while _forget_exited_threads() and time.monotonic() < deadline:
        time.sleep(0.001)


def _forget_exited_threads() -> bool:
    """Returns whether any thread has ended in Python, but not yet in the operating system."""
    exiting = False
    for thread in _started.copy():
        if not thread.is_alive():
            if os.path.exists(f"/proc/self/task/{thread.native_id}"):
                exiting = True
            else:
                _started.discard(thread)
    return exiting


def make_on_threads(
    maker: BatchMaker, keys: list[Key], memory: Memory, count: int
) -> dict[str, Any]:
    """One batch's arrays, made by `count` threads that end with it."""
    with thread_pool(count, remote=maker.remote) as pool:
        return ThreadedBatch(maker, keys, memory).submit(pool).result()


class ThreadedBatch:
    """One batch, made a sample at a time. The thread that ends the last sample collates it.

    That thread also calls `convert` on the batch's arrays.
    """

    def __init__(
        self,
        maker: BatchMaker,
        keys: list[Key],
        memory: Memory,
        convert: Callable[[dict[str, Any]], dict[str, Any]] = dict,
    ) -> None:
        self._maker, self._keys, self._convert = maker, keys, convert
        self._rows = Rows(len(keys) * maker.views, memory)
        self._ended = itertools.count(1)
        self._errors: dict[int, BaseException] = {}
        self._batch: Future[dict[str, Any]] = Future()

    def submit(self, pool: ThreadPoolExecutor) -> Future[dict[str, Any]]:
        for slot in range(len(self._keys)):
            pool.submit(self._make, slot)
        return self._batch

    def _make(self, slot: int) -> None:
        try:
            self._maker.fill(self._keys[slot], self._rows, slot)
        except BaseException as error:
            self._errors[slot] = error
        if next(self._ended) < len(self._keys):
            return
        try:
            if self._errors:
                raise self._errors[min(self._errors)]
            self._batch.set_result(self._convert(self._maker.collate(self._keys, self._rows)))
        except BaseException as error:
            self._batch.set_exception(error)
