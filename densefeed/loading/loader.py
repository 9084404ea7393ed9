"""The loaders that users iterate."""

import math
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import Any, Protocol

from torch.utils.data import DataLoader, Dataset, DistributedSampler

from densefeed.loading.batches import BatchMaker
from densefeed.loading.order import Key, Shard, TrainingOrder, evaluation_batches, series_batches
from densefeed.loading.progress import Progress
from densefeed.loading.rows import Memory
from densefeed.loading.workers import Workers
from densefeed.samples import Batch


class Feed(Dataset[Any], ABC):
    """One split's stream of batches for one rank. Its length is the samples of one pass.

    Attributes:
        deliver: Called on each finished batch; its result is what the caller gets.
    """

    def __init__(self, maker: BatchMaker, shard: Shard, workers: Workers) -> None:
        self.maker, self.shard, self.workers = maker, shard, workers
        self.deliver: Callable[[Batch], Any] = lambda batch: batch
        self._memory = Memory(pinned=workers.cuda is not None)
        self._streams: weakref.WeakSet[Generator[Any, None, None]] = weakref.WeakSet()

    @abstractmethod
    def __len__(self) -> int: ...

    @property
    @abstractmethod
    def steps(self) -> int:
        """Batches in an epoch."""

    @abstractmethod
    def _keys(self) -> Iterator[list[Key]]: ...

    def _count_batch(self) -> None:
        """Called just before a batch is handed over."""

    def stream(self) -> Iterator[Any]:
        stream = self._stream()
        self._streams.add(stream)
        return stream

    def close(self) -> None:
        """Stop the workers of iterators that somebody still holds."""
        for stream in list(self._streams):
            stream.close()

    def _stream(self) -> Generator[Any, None, None]:
        # A generator, so nothing moves until the first batch is asked for: Lightning makes its
        # iterator before it has restored all of its state.
        kept: dict[str, Any] = {}
        with closing(self.workers.run(self.maker, self._keys(), self._memory)) as batches:
            for batch in batches:
                finished = self.deliver(self.maker.finish(batch, self._memory, kept))
                self._count_batch()
                yield finished


class EvaluationFeed(Feed):
    """The maker's one source, in order."""

    def __len__(self) -> int:
        return self.maker.sources[0].size

    @property
    def steps(self) -> int:
        series = self.maker.sources[0].series
        run = series.length if series and series.contiguous else 1
        on_each_rank = math.ceil(len(self) / run / self.shard.world_size) * run
        return math.ceil(on_each_rank / self.shard.batch_size)

    def _keys(self) -> Iterator[list[Key]]:
        source = self.maker.sources[0]
        if source.series:
            return series_batches(len(source.index), source.series, self.shard)
        return evaluation_batches(len(self), self.shard)


class AugmentedFeed(EvaluationFeed):
    """Each sample of each source once and in order, in batches of about equal size.

    They get the training augmentation, drawn anew on each pass.
    """

    _passes = 0

    def __len__(self) -> int:
        return sum(len(source.index) for source in self.maker.sources)

    def _keys(self) -> Iterator[list[Key]]:
        epoch, self._passes = self._passes, self._passes + 1
        sources = enumerate(self.maker.sources)
        places = [(number, row) for number, source in sources for row in range(len(source.index))]
        for step in range(self.steps):
            start, stop = (end * len(places) // self.steps for end in (step, step + 1))
            rows = math.ceil((stop - start) / self.shard.world_size)
            positions = range(start + self.shard.rank * rows, start + (self.shard.rank + 1) * rows)
            yield [Key(*places[min(p, stop - 1)], p, epoch, filler=p >= stop) for p in positions]


class Stateful(Protocol):
    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state_dict: dict[str, Any]) -> None: ...


class TrainingFeed(Feed):
    """Epoch after epoch of `order`. It moves `progress`, which `owner` saves and restores."""

    def __init__(
        self,
        maker: BatchMaker,
        order: TrainingOrder,
        workers: Workers,
        progress: Progress,
        owner: Stateful,
    ) -> None:
        super().__init__(maker, order.shard, workers)
        self.order, self.progress, self.owner = order, progress, owner

    def __len__(self) -> int:
        return self.order.pass_length

    @property
    def steps(self) -> int:
        return self.order.steps

    def _keys(self) -> Iterator[list[Key]]:
        self.progress.begin(self.order.epoch_length)
        return self.order.batches(self.progress.epoch, self.progress.consumed)

    def _count_batch(self) -> None:
        self.progress.consumed += self.shard.global_batch


class Loader(DataLoader[Any]):
    """A feed in the shape of a `DataLoader`, which Fabric insists on.

    Its sampler is never asked for anything. It is a `DistributedSampler` because Lightning and
    Fabric would otherwise shard the loader a second time.
    """

    dataset: Feed

    def __init__(self, dataset: Feed, **_rebuilt_with: Any) -> None:
        # `Trainer.predict` builds a loader again, with samplers of its own that are of no use here.
        shard = dataset.shard
        sampler: Any = DistributedSampler(dataset, shard.world_size, shard.rank, shuffle=False)
        super().__init__(dataset, shard.batch_size, sampler=sampler)
        # For Lightning's advice alone: our threads cost nothing to start.
        vars(self).update(num_workers=dataset.workers.count, persistent_workers=True)

    def __iter__(self) -> Iterator[Batch]:  # type: ignore[override]
        return self.dataset.stream()

    def __len__(self) -> int:
        return self.dataset.steps


class TrainingLoader(Loader):
    """Carries its DataModule's state too, for Fabric, and so that Lightning knows it can resume."""

    dataset: TrainingFeed

    def state_dict(self) -> dict[str, Any]:
        return self.dataset.owner.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.dataset.owner.load_state_dict(state_dict)
