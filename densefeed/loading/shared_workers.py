"""The worker processes that all of a DataModule's loaders share, and when they are replaced."""

import itertools
from collections.abc import Generator, Hashable, Iterable, Iterator
from contextlib import closing
from typing import Any

import numpy as np

from densefeed.loading.batches import BatchMaker
from densefeed.loading.order import Key
from densefeed.loading.pipeline import Source
from densefeed.loading.processes import ProcessPool
from densefeed.loading.rows import Memory
from densefeed.loading.threads import make_on_threads
from densefeed.loading.user_code import snapshot
from densefeed.loading.worker_process import Request


class SharedWorkers:
    """Keeps one pool of processes from pass to pass.

    A worker has a copy of the sources as they were when it was forked. A pass over a source that
    is new, or whose steps have changed since, gets a new pool. A pass that is under way keeps the
    pool that it started with.
    """

    def __init__(self) -> None:
        self._sources: dict[Hashable, Source] = {}
        self._pool: ProcessPool | None = None
        self._forked_with: dict[Hashable, int] = {}  # the state of each source that the pool has
        self._batch_bytes: dict[tuple[int, ...], int] = {}
        self._warned: set[Any] = set()
        self._pass_numbers = itertools.count()

    @property
    def pids(self) -> list[int]:
        return list(self._pool.pids) if self._pool and self._pool.usable else []

    def expect(self, sources: Iterable[Source]) -> None:
        """Have the next pool serve these sources too, so that it need not be replaced for them."""
        for source in sources:
            self._sources.setdefault(_identity(source), source)

    def replace(self) -> None:
        """Have the next pass fork new workers."""
        if self._pool and self._pool.idle:
            self._pool.stop()
        self._pool = None

    def run(
        self, maker: BatchMaker, batches: Iterator[list[Key]], count: int, prefetch_bytes: int
    ) -> Generator[dict[str, Any], None, None]:
        """Each batch's arrays, in order."""
        self.expect(maker.sources)
        snapshots = {_identity(source): snapshot(source) for source in maker.sources}
        has_user_code = any(each.has_user_code for each in snapshots.values())
        numbers = tuple(list(self._sources).index(_identity(source)) for source in maker.sources)
        if numbers not in self._batch_bytes and not has_user_code:
            # This process makes the first batch. The workers then inherit its compiled kernels,
            # and fetching one batch starts no process. User code never runs here, since it may
            # draw from the global random generators.
            if (keys := next(batches, None)) is None:
                return
            batch = make_on_threads(maker, keys, Memory(), count)
            size = sum(value.nbytes for value in batch.values() if isinstance(value, np.ndarray))
            self._batch_bytes[numbers] = max(size, 1)  # 0 would mean that the size is unknown.
            yield batch
            del batch
        if any(self._forked_with.get(name) != each.state for name, each in snapshots.items()):
            self.replace()
        request = Request(
            sources=numbers,
            seed=maker.seed,
            views=maker.views,
            marks_labelled=maker.marks_labelled,
            pass_number=next(self._pass_numbers),
            has_user_code=has_user_code,
        )
        pool, size = self._pool_for(maker, count, prefetch_bytes), self._batch_bytes.get(numbers, 0)
        with closing(pool.run(request, batches, size, self._warned)) as made:
            for batch, size in made:
                self._batch_bytes[numbers] = size
                yield batch
                del batch

    def _pool_for(self, maker: BatchMaker, count: int, prefetch_bytes: int) -> ProcessPool:
        pool = self._pool
        if not (pool and pool.usable and pool.count == count):
            self.replace()
            sources = list(self._sources.values())
            snapshots = {name: snapshot(source) for name, source in self._sources.items()}
            keep_pipes = any(each.obstacle for each in snapshots.values())
            pool = self._pool = ProcessPool(sources, maker.cache, count, prefetch_bytes, keep_pipes)
            self._forked_with = {name: each.state for name, each in snapshots.items()}
        return pool

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedWorkers, ()


def _identity(source: Source) -> Hashable:
    """Equal for two `Source` objects that give the same samples."""
    objects = (id(source.index), id(source.pipeline), id(source.alter))
    return (*objects, source.name, source.where, source.kind, source.rollout)
