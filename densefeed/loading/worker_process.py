"""A worker process: how it is forked, and how it answers requests for batches."""

import ctypes
import gc
import os
import pickle
import random
import signal
import stat
import struct
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import numpy as np
import torch

from densefeed.compiled import prepare_for_fork
from densefeed.errors import ConfigError, DataError, OutageError
from densefeed.loading.batches import BatchMaker
from densefeed.loading.cache import Cache
from densefeed.loading.order import Key
from densefeed.loading.pipeline import Source
from densefeed.loading.shared_memory import SharedFile
from densefeed.loading.slots import Places, Slot, SlotMemory, Span
from densefeed.loading.threads import (
    make_on_threads,
    opencv_threads_off,
    thread_pool,
    wait_for_idle,
)
from densefeed.samples import Draws

NOTICE = struct.Struct("3q")
"""The only data that goes through a pipe: a shared-memory slot's number, and where the message is
in that slot. A write this short is atomic, so all workers can share one pipe in each direction."""

_SECONDS_BETWEEN_LOOKS_AT_PARENT = 0.2
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_PR_SET_PDEATHSIG = 1


class Request(NamedTuple):
    """What all the batches of a pass share.

    Attributes:
        sources: The numbers of the loader's sources, among those that the worker inherited.
        pass_number: Differs for each pass of each loader.
        has_user_code: If so, the global generators are seeded for each sample.
    """

    sources: tuple[int, ...]
    seed: int
    views: int
    marks_labelled: bool
    pass_number: int
    has_user_code: bool


class Reply(NamedTuple):
    """A batch as `SlotMemory.pack` describes it, or an error, and any new warnings.

    Each warning is its text, its category, and the file and line that it is from.
    """

    others: dict[str, Any]
    places: Places
    error: BaseException | None
    warnings: list[tuple[str, type[Warning], str, int]]


def fork(work: Callable[[], None]) -> int:
    """Run `work` in a child process, which ends when this one does. Returns the child's id.

    A fork needs no `__main__` guard, and keeps steps that cannot be pickled. `multiprocessing`
    is not used, because it refuses to start children from a daemon, as a sweep's jobs may be.
    """
    parent, on_main_thread = os.getpid(), threading.current_thread() is threading.main_thread()
    wait_for_idle()  # otherwise the child could inherit a lock that one of our threads is holding
    prepare_for_fork()
    _flush()
    with opencv_threads_off(), warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # about other libraries' threads
        blocked = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            if (pid := os.fork()) == 0:
                _run_child(work, parent, on_main_thread, blocked)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
    return pid


def _run_child(
    work: Callable[[], None], parent: int, on_main_thread: bool, blocked: set[Any]
) -> NoReturn:
    try:
        gc.freeze()  # collecting the parent's objects would copy their pages, or free CUDA memory
        # Ctrl-C and a scheduler signal the whole process group. The parent decides what follows,
        # and may need more batches before it can save a checkpoint.
        signal.set_wakeup_fd(-1)
        for number in signal.valid_signals():
            if number in (signal.SIGINT, signal.SIGTERM) or callable(signal.getsignal(number)):
                signal.signal(
                    number, signal.SIG_DFL if number == signal.SIGCHLD else signal.SIG_IGN
                )
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
        # This signal also ends a worker that is stuck with the GIL. It comes when the thread that
        # forked ends, so it suits only the main thread.
        if on_main_thread:
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
        torch.set_num_threads(1)
        _keep_freed_memory()
        work()
    except BaseException:
        if os.getppid() == parent:
            traceback.print_exc()
    finally:
        os._exit(1)


def _keep_freed_memory() -> None:
    """Make glibc keep freed memory. Otherwise each sample's arrays cause new page faults."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 64 << 20)


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(_SECONDS_BETWEEN_LOOKS_AT_PARENT)
    os._exit(0)


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError, OSError, ValueError):
            stream.flush()


@dataclass
class Worker:
    """Reads notices from the pipe `requests`, and writes one to `replies` for each.

    `keep_pipes` is true if a user's code may need the other pipes that the worker inherits.
    """

    sources: Sequence[Source]
    cache: Cache
    file: SharedFile
    requests: int
    replies: int
    keep_pipes: bool

    def __post_init__(self) -> None:
        self._slots: dict[int, Slot] = {}
        self._latest_pass: dict[tuple[int, ...], int] = {}
        self._warnings: dict[tuple[str, type[Warning], str, int], None] = {}

    def serve(self) -> None:
        if not self.keep_pipes:
            _release_pipes(but=(self.requests, self.replies))
        warnings.resetwarnings()
        warnings.simplefilter("always")  # the parent's filters apply when it repeats them
        warnings.showwarning = self._note_warning
        while notice := os.read(self.requests, NOTICE.size):
            number, *span = NOTICE.unpack(notice)
            if number not in self._slots:
                self._slots[number] = Slot(self.file, number)
            os.write(self.replies, NOTICE.pack(number, *self._answer(self._slots[number], span)))

    def _answer(self, slot: Slot, span: Sequence[int]) -> Span:
        memory, error = SlotMemory(slot), None
        others: dict[str, Any] = {}
        places: Places = []
        try:
            if not slot.cancelled:
                request, threads, keys = slot.read(*span)
                batch = self._make(Request(*request), threads, [Key(*key) for key in keys], memory)
                others, places = memory.pack(batch)
        except BaseException as raised:
            error = _for_the_parent(raised)
        noted, self._warnings = list(self._warnings), {}
        _flush()  # what a step has printed would be lost when the worker is killed
        return slot.write((others, places, error, noted), memory.end)  # a plain tuple loads faster

    def _make(
        self, request: Request, threads: int, keys: list[Key], memory: SlotMemory
    ) -> dict[str, Any]:
        """One batch, whose samples may be shared among that many `threads`."""
        sources = [self.sources[number] for number in request.sources]
        maker = BatchMaker(
            sources, self.cache, request.seed, request.views, None, request.marks_labelled
        )
        if self._latest_pass.get(request.sources) != request.pass_number:
            self._latest_pass[request.sources] = request.pass_number
            maker.refresh()
        if request.has_user_code:
            samples = None
            if maker.remote:
                with thread_pool(1, remote=True) as pool:
                    samples = list(pool.map(maker.read, keys))
            return maker.arrays(keys, memory, lambda key: _seed_globals(maker.seed, key), samples)
        if threads > 1 or maker.remote:
            return make_on_threads(maker, keys, memory, threads)
        return maker.arrays_in_groups(keys, memory)

    def _note_warning(
        self, message: Any, category: type[Warning], filename: str, lineno: int, *_: Any, **__: Any
    ) -> None:
        if "<locals>" in category.__qualname__:  # such a class cannot be pickled
            category = UserWarning
        self._warnings[str(message), category, filename, lineno] = None


def _release_pipes(but: Sequence[int]) -> None:
    """Release the inherited pipes, except those in `but`.

    A program that reads from the parent, such as ffmpeg, waits until all copies of its pipe close.
    """
    null = os.open(os.devnull, os.O_RDWR)
    with suppress(OSError):
        for descriptor in map(int, os.listdir("/proc/self/fd")):
            with suppress(OSError):  # the listing's own descriptor is closed by now
                is_pipe = stat.S_ISFIFO(os.fstat(descriptor).st_mode)
                if is_pipe and descriptor > 2 and descriptor not in but:
                    os.dup2(null, descriptor)  # not closed, since an object still owns the number


def _seed_globals(seed: int, key: Key) -> None:
    """Seed the global generators, so that steps that use them are reproducible too.

    This is safe because a worker process does not share them with the model.
    """
    if key.epoch is None:
        seed = 0
    rng = Draws(seed, key.epoch or 0, key.position).generator("globals")
    for_python, for_numpy, for_torch = rng.integers(1 << 32, size=3).tolist()
    random.seed(for_python)
    np.random.seed(for_numpy)  # noqa: NPY002
    torch.default_generator.manual_seed(for_torch)


def _for_the_parent(error: BaseException) -> BaseException:
    """The error in a form that survives pickling. An unexpected one carries its traceback."""
    for kind in (ConfigError, DataError, OutageError):
        if isinstance(error, kind):
            return kind(str(error))
    trace = "".join(traceback.format_exception(error))
    try:
        error = pickle.loads(pickle.dumps(error))
    except Exception:
        error = RuntimeError(f"{type(error).__name__}: {error}")
    error.add_note(f"It was raised in a worker process:\n{trace}")
    error.add_note(
        "Code that cannot run in a forked process, such as CUDA's, needs worker_type=thread."
    )
    return error
