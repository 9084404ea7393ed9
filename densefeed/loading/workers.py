"""Makes batches ahead of the training loop, in worker processes or on threads."""

import functools
import itertools
import math
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

import torch

from densefeed.errors import ConfigError
from densefeed.loading.batches import BatchMaker, as_tensors
from densefeed.loading.cache import Cache, StoringCache
from densefeed.loading.order import Key
from densefeed.loading.pipeline import Source
from densefeed.loading.rows import Memory
from densefeed.loading.shared_memory import SharedFile
from densefeed.loading.shared_workers import SharedWorkers
from densefeed.loading.threads import ThreadedBatch, samples_under_way, thread_pool
from densefeed.loading.user_code import snapshot
from densefeed.samples import Batch, Record

T = TypeVar("T")
WorkerType: TypeAlias = Literal["auto", "thread", "process"]

MOST_THREADS = 8
"""Threads share the GIL, so by default there are no more than this."""


def map_records(
    work: Callable[[Source, Record], T], sources: Iterable[Source], threads: int
) -> Iterator[T]:
    """`work` on every record, in order, with only a few results in flight at a time."""
    pending: deque[Future[T]] = deque()
    for remote, alike in itertools.groupby(sources, lambda source: source.index.store.remote):
        with thread_pool(max(threads, 1), remote=remote) as pool:
            for source in alike:
                for record in source.index:
                    pending.append(pool.submit(work, source, record))
                    if len(pending) > 2 * samples_under_way(threads, remote):
                        yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()


class WorkerChoice(NamedTuple):
    kind: Literal["thread", "process"]
    reason: str


def choose_workers(setting: WorkerType, sources: Sequence[Source], cache: Cache) -> WorkerChoice:
    """The kind of worker that `worker_type` gives for these sources, and why."""
    if setting == "thread":
        return WorkerChoice("thread", "worker_type is thread")
    try:
        SharedFile.create("densefeed-trial")
    except OSError as error:
        problem = f"processes cannot share memory here ({error.strerror})"
        if setting == "process":
            raise ConfigError(f"worker_type is process, but {problem}. Set it to auto.") from None
        return WorkerChoice("thread", problem)
    if setting == "process":
        return WorkerChoice("process", "worker_type is process")
    stores = [source.index.store for source in sources]
    if any(source.rollout for source in sources):
        return WorkerChoice("thread", "the samples depend on the model, so workers only read them")
    if not all(store.forkable for store in stores):
        return WorkerChoice("thread", "the dataset's store is not marked as forkable")
    if any(store.remote for store in stores) and not isinstance(cache, StoringCache):
        return WorkerChoice("thread", "with no cache, threads keep more requests to a bucket open")
    for source in sources:
        if obstacle := snapshot(source).obstacle:
            return WorkerChoice("thread", f"your code uses {obstacle}, which a fork cannot share")
    return WorkerChoice("process", "nothing in this run needs threads")


@dataclass(frozen=True)
class Workers:
    """How batches are made. `cuda` is the device to pin memory for, if any."""

    count: int
    kind: Literal["thread", "process"] = "thread"
    prefetch_bytes: int = 1 << 29
    cuda: int | None = None
    processes: SharedWorkers = field(default_factory=SharedWorkers)

    def run(
        self, maker: BatchMaker, batches: Iterator[list[Key]], memory: Memory
    ) -> Generator[Batch, None, None]:
        """The batches in order. Closing the generator cancels those that are being made."""
        if self.count == 0:
            return (as_tensors(maker.arrays(keys, memory), memory) for keys in batches)
        if self.kind == "thread":
            return self._on_threads(maker, batches, memory)
        arrays = self.processes.run(maker, batches, self.count, self.prefetch_bytes)
        if memory.pinned:
            return self._pinned(arrays, memory)
        return self._in_place(arrays, memory)

    def _on_threads(
        self, maker: BatchMaker, batches: Iterator[list[Key]], memory: Memory
    ) -> Generator[Batch, None, None]:
        pending: deque[Future[Batch]] = deque()
        convert = functools.partial(as_tensors, memory=memory)

        def top_up(depth: int) -> None:
            for keys in itertools.islice(batches, max(0, depth - len(pending))):
                pending.append(ThreadedBatch(maker, keys, memory, convert).submit(pool))

        with thread_pool(self.count, self._start_thread, maker.remote) as pool:
            top_up(1)
            while pending:
                batch = pending.popleft().result()
                top_up(self._depth(batch, maker.remote))
                yield batch

    def _start_thread(self) -> None:
        if self.cuda is not None:  # otherwise pinning would open a context on device 0
            torch.cuda.set_device(self.cuda)

    def _depth(self, batch: Batch, remote: bool) -> int:
        """How many batches to prefetch: enough for every thread, but within `prefetch_bytes`."""
        size = sum(value.nbytes for value in batch.values() if isinstance(value, torch.Tensor))
        wanted = 1 + math.ceil(samples_under_way(self.count, remote) / len(batch["id"]))
        return max(1, min(wanted, self.prefetch_bytes // max(size, 1)))

    def _in_place(
        self, arrays: Generator[dict[str, Any], None, None], memory: Memory
    ) -> Generator[Batch, None, None]:
        with closing(arrays):
            yield from map(as_tensors, arrays, itertools.repeat(memory))

    def _pinned(
        self, arrays: Generator[dict[str, Any], None, None], memory: Memory
    ) -> Generator[Batch, None, None]:
        """As in torch's DataLoader, a thread copies the next batch to pinned memory meanwhile."""
        with closing(arrays), thread_pool(1, self._start_thread) as pool:
            copies = (pool.submit(as_tensors, batch, memory) for batch in arrays)
            current = next(copies, None)
            while current:
                try:
                    following = next(copies, None)
                except Exception:
                    yield current.result()  # the error belongs to the batch after this one
                    raise
                yield current.result()
                current = following
