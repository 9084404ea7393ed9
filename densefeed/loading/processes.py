"""Persistent worker processes, as the training process sees them."""

import itertools
import math
import os
import select
import signal
import sys
import threading
import time
import warnings
import weakref
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from densefeed.errors import WorkerError
from densefeed.loading.cache import Cache
from densefeed.loading.order import Key
from densefeed.loading.pipeline import Source
from densefeed.loading.shared_memory import SharedFile
from densefeed.loading.slots import Slot, Span
from densefeed.loading.worker_process import NOTICE, Reply, Request, Worker, fork

_SECONDS_BETWEEN_LOOKS_AT_WORKERS = 0.25
_FORKS_PER_BATCH = 4  # a fork takes tens of milliseconds, so many workers start over a few steps
_MOST_HELD_SLOTS = 64  # each takes a file descriptor; further batches are copied out
_MOST_IDLE_POOLS = 3

_pools: "weakref.WeakSet[ProcessPool]" = weakref.WeakSet()


@dataclass(eq=False)
class Task:
    """A requested batch. Once a worker has answered, `reply` is the answer's range in the slot."""

    slot: Slot
    expected_bytes: int
    reply: Span | None = None


class ProcessPool:
    """Up to `count` workers, forked as they are needed, that serve a fixed list of sources.

    They end with `stop`, with the last reference to the pool, or with this process.
    """

    def __init__(
        self,
        sources: Sequence[Source],
        cache: Cache,
        count: int,
        prefetch_bytes: int,
        keep_pipes: bool,
    ) -> None:
        self.count, self.prefetch_bytes = count, prefetch_bytes
        self.pids: list[int] = []
        self.last_used = time.monotonic()
        self._owner, self._passes = os.getpid(), 0
        self._file = SharedFile.create("densefeed-batches")
        worker_requests, self._requests = os.pipe()
        self._replies, worker_replies = os.pipe()
        self._worker = Worker(
            sources, cache, self._file, worker_requests, worker_replies, keep_pipes
        )
        self._poll = select.poll()
        self._poll.register(self._replies, select.POLLIN)
        self._tasks: dict[int, Task] = {}  # by slot number, until the reply has been taken
        self._held: list[Slot] = []  # their batches have been handed over
        self._free: list[Slot] = []
        self._slot_numbers = itertools.count()
        self._next_look = 0.0
        self._lock = threading.RLock()  # two loaders may be iterated on two threads
        descriptors = (worker_requests, self._requests, self._replies, worker_replies)
        self._end_workers = weakref.finalize(self, _end, self._owner, self.pids, descriptors)
        _stop_idle_pools()
        _pools.add(self)

    @property
    def usable(self) -> bool:
        """False once it is stopped, and in a fork of the process that made it."""
        return self._end_workers.alive and self._owner == os.getpid()

    @property
    def idle(self) -> bool:
        return self._passes == 0

    def stop(self) -> None:
        """End the workers, and free all memory but for the arrays that the user holds."""
        if self.usable:
            self._end_workers()
            for slot in (*self._held, *self._free, *(task.slot for task in self._tasks.values())):
                slot.free_all_but_held()
            self._held, self._free, self._tasks = [], [], {}

    def run(
        self, request: Request, batches: Iterator[list[Key]], size: int, warned: set[Any]
    ) -> Generator[tuple[dict[str, Any], int], None, None]:
        """Each batch's arrays, in order, and the bytes that it takes.

        `size` is the bytes that a batch is expected to take, or 0 if that is not known. `warned`
        holds the warnings that have been shown already. This method adds the new ones to it.
        """
        pending: deque[Task] = deque()
        plain = tuple(request)  # A named tuple is slower to pickle.
        self._passes += 1
        try:
            self._top_up(pending, plain, batches, size)
            while pending:
                batch, taken = self._take(pending[0], warned)
                # The expected size falls slowly, or batches of varying size would keep freeing
                # pages and faulting them in again.
                size = max(taken, size - size // 100)
                pending.popleft()
                self._top_up(pending, plain, batches, size)
                yield batch, taken
                del batch  # or its slot would be held for one step more
        except KeyboardInterrupt:  # a worker's reply may have been read from the pipe and lost
            self.stop()
            raise
        finally:
            self._passes -= 1
            # When Python exits, the pool has stopped and this module's globals may be gone.
            if self.usable:
                self.last_used = time.monotonic()
                for task in pending:
                    task.slot.cancelled = True

    def _top_up(
        self,
        pending: deque[Task],
        request: tuple[Any, ...],
        batches: Iterator[list[Key]],
        size: int,
    ) -> None:
        """Request enough batches to keep the workers busy, but no more than `prefetch_bytes`."""
        with self._lock:
            self._require_workers()
            if not pending:  # The slots of an abandoned pass are free once their replies are read.
                self._receive(0)
            self._reclaim()
            depth = 1
            if size:
                budget = self.prefetch_bytes
                for task in self._tasks.values():
                    if task not in pending:  # It is from another pass.
                        budget -= task.expected_bytes
                depth = max(1, min(2 * self.count, budget // size))
            wanted = list(itertools.islice(batches, max(0, depth - len(pending))))
            if not pending and wanted:  # a short pass may have fewer than `depth` batches
                depth = len(wanted)
            # With fewer batches than cores, threads within each worker use the other cores.
            threads = math.ceil(self.count / depth)
            for keys in wanted:
                pending.append(self._submit((request, threads, list(map(tuple, keys))), size))
            self._free_spare_memory()
            missing = min(self.count, len(pending)) - len(self.pids)
            for _ in range(min(missing, _FORKS_PER_BATCH)):
                self._fork()

    def _fork(self) -> None:
        try:
            self.pids.append(fork(self._worker.serve))
        except OSError as error:
            self.stop()
            raise WorkerError(
                f"A worker process could not be started: {error.strerror}. Lower num_workers, or"
                " set worker_type=thread."
            ) from None

    def _submit(self, message: tuple[Any, ...], size: int) -> Task:
        if self._free:
            slot = self._free.pop()  # the slot used last is the likeliest to still have its pages
        else:
            for held in self._held:
                held.free_all_but_held()
            slot = Slot(self._file, next(self._slot_numbers))
        if size > 0 and slot.size > 1.25 * size:
            slot.shrink(size)
        slot.cancelled = False
        span = slot.write(message)
        task = self._tasks[slot.number] = Task(slot, size)
        os.write(self._requests, NOTICE.pack(slot.number, *span))
        return task

    def _reclaim(self) -> None:
        """Take back the slots of batches that the user has let go, or that were cancelled."""
        for slot in self._held.copy():
            if not slot.is_held():
                self._held.remove(slot)
                self._free.append(slot)
        for number, task in list(self._tasks.items()):
            if task.reply and task.slot.cancelled:
                del self._tasks[number]
                self._free.append(task.slot)

    def _free_spare_memory(self) -> None:
        """Release the memory of the unused slots that exceed the budget.

        The other unused slots keep their pages, because faulting pages in again is slow.
        """
        if not self._free:
            return
        budget = self.prefetch_bytes - sum(task.expected_bytes for task in self._tasks.values())
        for slot in reversed(self._free):
            budget -= slot.size
            if budget < 0 and slot.size:
                slot.shrink(0)

    def _take(self, task: Task, warned: set[Any]) -> tuple[dict[str, Any], int]:
        while task.reply is None:
            with self._lock:
                self._require_workers()
                if task.reply is None:
                    self._receive(_SECONDS_BETWEEN_LOOKS_AT_WORKERS)
        with self._lock:
            self._require_workers()
            reply = Reply(*task.slot.read(*task.reply))
            for warning in reply.warnings:
                if warning[:2] not in warned:
                    warned.add(warning[:2])
                    _repeat_warning(*warning)
            if reply.error:
                raise reply.error
            batch = task.slot.unpack(
                reply.others, reply.places, len(self._held) >= _MOST_HELD_SLOTS
            )
            del self._tasks[task.slot.number]
            self._held.append(task.slot)
            return batch, task.reply[1]

    def _receive(self, seconds: float) -> None:
        if self._poll.poll(1000 * seconds):
            notices = os.read(self._replies, 64 * NOTICE.size)
            for number, start, stop in NOTICE.iter_unpack(notices):
                task = self._tasks[number]
                task.reply, task.slot.size = (start, stop), max(task.slot.size, stop)

    def _require_workers(self) -> None:
        if not self.usable:
            raise WorkerError("This iterator's workers have been stopped. Make a new iterator.")
        if (now := time.monotonic()) < self._next_look:
            return
        self._next_look = now + _SECONDS_BETWEEN_LOOKS_AT_WORKERS
        for pid in self.pids:
            if ending := _ending(pid):
                self.pids.remove(pid)
                self.stop()
                raise WorkerError(
                    f"Worker process {pid} {ending}. If the machine ran out of memory, lower"
                    " num_workers, prefetch_mb or cache.max_gb. If a step or a decoder crashed,"
                    " num_workers=0 runs it in this process, where it can be debugged."
                )


def _ending(pid: int) -> str | None:
    """How the process ended, or None if it is running."""
    try:
        ended, status = os.waitpid(pid, os.WNOHANG)
    except ChildProcessError:  # other code has collected its status
        return "has ended"
    if not ended:
        return None
    if (code := os.waitstatus_to_exitcode(status)) < 0:
        return f"was killed by signal {-code} ({signal.strsignal(-code)})"
    return f"exited with status {code}"


def _end(owner: int, pids: list[int], descriptors: Sequence[int]) -> None:
    if os.getpid() == owner:
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        for pid in pids:
            with suppress(ChildProcessError):
                os.waitpid(pid, 0)
        pids.clear()
        for descriptor in descriptors:
            os.close(descriptor)


def _stop_idle_pools() -> None:
    """Stop the idle pools, except those that were used most recently.

    A dropped DataModule lives until the garbage collector runs, so its workers could pile up.

    A pool that is stopped here is replaced when its DataModule next needs one.
    """
    idle = sorted((p for p in _pools if p.usable and p.idle), key=lambda pool: -pool.last_used)
    for pool in idle[_MOST_IDLE_POOLS:]:
        pool.stop()


def _repeat_warning(text: str, category: type[Warning], filename: str, line: int) -> None:
    """Reissue a worker's warning from its original module, so that the user's filters apply."""
    for name, module in list(sys.modules.items()):
        if (namespace := getattr(module, "__dict__", {})).get("__file__") == filename:
            registry = namespace.setdefault("__warningregistry__", {})
            warnings.warn_explicit(text, category, filename, line, name, registry)
            return
    warnings.warn_explicit(text, category, filename, line)
