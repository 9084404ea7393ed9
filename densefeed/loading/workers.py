"""Runs a `BatchMaker` ahead of its consumer, on threads or in processes."""

import functools
import itertools
import math
import multiprocessing
import os
import random
import traceback
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeVar

import cv2
import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from densefeed.errors import ConfigError, DataError
from densefeed.loading.batches import BatchMaker, as_tensors
from densefeed.loading.order import Key
from densefeed.loading.pipeline import Source
from densefeed.loading.rows import Memory, Rows
from densefeed.loading.threads import any_pool_lives, samples_under_way, thread_pool
from densefeed.samples import Batch, Draws, Record

T = TypeVar("T")

_MOST_BY_DEFAULT = 8


def default_worker_count(local_ranks: int) -> int:
    """This rank's share of the cores that the process may use."""
    machine = os.cpu_count() or 1
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else machine
    # Slurm may have bound each rank to cores of its own already.
    bound_per_rank = "SLURM_CPUS_PER_TASK" in os.environ and "LOCAL_WORLD_SIZE" not in os.environ
    return max(1, min(_MOST_BY_DEFAULT, allowed // (1 if bound_per_rank else local_ranks)))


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


@dataclass(frozen=True)
class Workers:
    """How batches are made. `cuda` is the device to pin memory for, if any."""

    count: int
    kind: Literal["thread", "process"] = "thread"
    prefetch_bytes: int = 1 << 29
    cuda: int | None = None

    def run(
        self, maker: BatchMaker, batches: Iterator[list[Key]], memory: Memory
    ) -> Generator[Batch, None, None]:
        """The batches in order. Closing the generator stops the workers."""
        if self.count == 0:
            return (as_tensors(maker.arrays(keys, memory), memory) for keys in batches)
        return (self._threads if self.kind == "thread" else self._processes)(maker, batches, memory)

    def _threads(
        self, maker: BatchMaker, batches: Iterator[list[Key]], memory: Memory
    ) -> Generator[Batch, None, None]:
        pending: deque[Future[Batch]] = deque()

        def top_up(depth: int) -> None:
            for keys in itertools.islice(batches, max(0, depth - len(pending))):
                pending.append(_Job(maker, keys, memory).submit(pool))

        with thread_pool(self.count, self._start_thread, maker.remote) as pool:
            top_up(1)
            while pending:
                batch = pending.popleft().result()
                top_up(self._depth(batch, maker.remote))
                yield batch

    def _start_thread(self) -> None:
        if self.cuda is not None:  # or pinning would open a context on device 0
            torch.cuda.set_device(self.cuda)

    def _depth(self, batch: Batch, remote: bool) -> int:
        """Enough batches ahead to keep every worker busy, within the budget of bytes."""
        size = sum(value.nbytes for value in batch.values() if isinstance(value, torch.Tensor))
        wanted = 1 + math.ceil(samples_under_way(self.count, remote) / len(batch["id"]))
        return max(1, min(wanted, self.prefetch_bytes // max(size, 1)))

    def _processes(
        self, maker: BatchMaker, batches: Iterator[list[Key]], memory: Memory
    ) -> Generator[Batch, None, None]:
        loader = DataLoader(
            _Remote(maker),
            batch_size=None,
            sampler=batches,
            num_workers=self.count,
            collate_fn=_unchanged,  # arrays cross through a pipe, and need no /dev/shm
            worker_init_fn=functools.partial(_start_process, dict(os.environ)),
            multiprocessing_context=_start_method(maker.remote),
            generator=torch.Generator(),  # or the loader would draw from the global one
        )
        results = iter(loader)
        try:
            for result in results:
                if isinstance(result, Exception):
                    raise result
                yield as_tensors(result, memory)
        finally:
            del results  # stops the workers now, though a traceback may keep this frame


class _Job:
    """One batch, made a sample at a time. The thread that ends the last sample collates it."""

    def __init__(self, maker: BatchMaker, keys: list[Key], memory: Memory) -> None:
        self._maker, self._keys = maker, keys
        self._rows = Rows(len(keys) * maker.views, memory)
        self._ended = itertools.count(1)
        self._errors: dict[int, BaseException] = {}
        self._batch: Future[Batch] = Future()

    def submit(self, pool: ThreadPoolExecutor) -> Future[Batch]:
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
            arrays = self._maker.collate(self._keys, self._rows)
            self._batch.set_result(as_tensors(arrays, self._rows.memory))
        except BaseException as error:
            self._batch.set_exception(error)


class _Remote(Dataset[Any]):
    def __init__(self, maker: BatchMaker) -> None:
        self._maker = replace(maker, model=None)

    def __getitem__(self, keys: list[Key]) -> dict[str, Any] | Exception:
        # Returned, not raised: torch would bury the message in a traceback.
        try:
            samples = self._read_at_once(keys) if self._maker.remote else None
            return self._maker.arrays(keys, Memory(), self._seed_globals, samples)
        except (ConfigError, DataError) as error:
            return error
        except RuntimeError as error:
            error.add_note(traceback.format_exc())
            return error

    def _read_at_once(self, keys: list[Key]) -> list[Any]:
        with thread_pool(1, remote=True) as pool:
            return list(pool.map(self._maker.read, keys))

    def _seed_globals(self, key: Key) -> None:
        """The process is ours alone, so steps that use the global generators can repeat too."""
        seed = 0 if key.epoch is None else self._maker.seed
        rng = Draws(seed, key.epoch or 0, key.position).generator("globals")
        for_python, for_numpy, for_torch = rng.integers(1 << 32, size=3).tolist()
        random.seed(for_python)
        np.random.seed(for_numpy)  # noqa: NPY002
        torch.default_generator.manual_seed(for_torch)


def _start_method(remote: bool) -> str:
    """joblib's own start method can't start torch's workers, so the method is always named."""
    methods = multiprocessing.get_all_start_methods()
    if remote and "forkserver" in methods:  # a bucket's client hangs in a fork of its process
        multiprocessing.set_forkserver_preload(["densefeed.datamodules"])  # once, not each epoch
        return "forkserver"
    return "spawn" if any_pool_lives() else methods[0]  # a fork would copy the pool's held locks


def _unchanged(result: Any) -> Any:
    return result


def _start_process(environment: dict[str, str], _: int) -> None:
    os.environ.clear()  # a fork server's is that of its start, with the credentials of that time
    os.environ.update(environment)
    cv2.setNumThreads(0)  # 1 hangs in a fork whose parent has used OpenCV's threads
