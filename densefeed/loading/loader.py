"""The loaders that users iterate. Each learns its ranks and its device only once it is used."""

import dataclasses
import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import TYPE_CHECKING, Any

from torch.utils.data import DataLoader, Dataset, DistributedSampler

from densefeed.errors import warn
from densefeed.loading.batches import BatchMaker
from densefeed.loading.consumer import Consumer
from densefeed.loading.order import Key, Shard, evaluation_batches, series_batches
from densefeed.loading.place import Progress
from densefeed.loading.rows import Memory
from densefeed.samples import Batch

if TYPE_CHECKING:
    from densefeed.loading.loaders import Loaders


class Feed(Dataset[Any], ABC):
    """One split's stream of batches. Its length is the samples of one pass."""

    def __init__(self, loaders: "Loaders", maker: BatchMaker) -> None:
        self.loaders, self.maker, self.place = loaders, maker, loaders.place
        self._memory, self._compared = Memory(), False

    @abstractmethod
    def __len__(self) -> int: ...

    def shard(self) -> Shard:
        return self.loaders.shard()

    @abstractmethod
    def steps(self) -> int:
        """Batches in an epoch."""

    @abstractmethod
    def begin(self, consumer: Consumer) -> tuple[Iterator[list[Key]], Progress]:
        """The keys of a new pass, and the progress to count its batches in."""

    def stream(self) -> Generator[Batch, None, None]:
        # A generator, so nothing moves until the first batch is asked for: Lightning makes its
        # iterator before it has restored all of its state.
        loaders, kept = self.loaders, dict[str, Any]()
        consumer, workers, shard = (
            loaders.consumer(),
            loaders.workers(self.maker.sources),
            self.shard(),
        )
        if consumer.overruns:
            return
        keys, progress = self.begin(consumer)
        if consumer.fetching and not self._compared and shard.world_size > 1:
            consumer.require_equal_ranks(f"{loaders.describe()}, {progress}")
            self._compared = True
        self.maker.refresh()
        self._memory.pinned = workers.cuda is not None
        with closing(workers.run(self.maker, keys, self._memory)) as batches:
            for batch in batches:
                finished = loaders.host.format_batch(self.maker.finish(batch, self._memory, kept))
                consumer.hand_over(finished, loaders.host.finish_batch)
                progress.consumed += shard.global_batch
                yield finished


class EvaluationFeed(Feed):
    """The maker's one source, in order."""

    def __len__(self) -> int:
        return self.maker.sources[0].size

    def shard(self) -> Shard:
        return self.loaders.shard(evaluation=True)

    def steps(self) -> int:
        series, shard = self.maker.sources[0].series, self.shard()
        run = series.length if series and series.contiguous else 1
        return math.ceil(math.ceil(len(self) / run / shard.world_size) * run / shard.batch_size)

    def keys(self) -> Iterator[list[Key]]:
        source = self.maker.sources[0]
        if source.series:
            return series_batches(len(source.index), source.series, self.shard())
        return evaluation_batches(len(self), self.shard())

    def begin(self, consumer: Consumer) -> tuple[Iterator[list[Key]], Progress]:
        return self.keys(), Progress()


class AugmentedFeed(Feed):
    """Each sample of each source once and in order, in batches of about equal size.

    They get the training augmentation, drawn anew on each pass.
    """

    _passes = 0

    def __len__(self) -> int:
        return sum(len(source.index) for source in self.maker.sources)

    def steps(self) -> int:
        return math.ceil(len(self) / self.shard().global_batch)

    def begin(self, consumer: Consumer) -> tuple[Iterator[list[Key]], Progress]:
        self.maker = dataclasses.replace(self.maker, seed=self.loaders.seed)
        steps, skipped = self.steps(), 0
        # It saves no state, as Lightning refuses a checkpoint with another number of states.
        if not self._passes and (resumed := consumer.resumed_at):
            epochs, within = divmod(resumed[0], resumed[1])
            passes, skipped = divmod(within, steps)
            self._passes = epochs * math.ceil(resumed[1] / steps) + passes
        self._passes += 1
        keys = self._keys(self._passes - 1, steps, self.shard())
        return itertools.islice(keys, skipped, None), Progress()

    def _keys(self, epoch: int, steps: int, shard: Shard) -> Iterator[list[Key]]:
        sources = enumerate(self.maker.sources)
        places = [(number, row) for number, source in sources for row in range(len(source.index))]
        for step in range(steps):
            start, stop = (end * len(places) // steps for end in (step, step + 1))
            rows = math.ceil((stop - start) / shard.world_size)
            positions = range(start + shard.rank * rows, start + (shard.rank + 1) * rows)
            yield [Key(*places[min(p, stop - 1)], p, epoch, filler=p >= stop) for p in positions]


class TrainingFeed(Feed):
    """Epoch after epoch of the training order."""

    def __len__(self) -> int:
        return self.loaders.order().pass_length

    def steps(self) -> int:
        return self.loaders.order().steps

    def begin(self, consumer: Consumer) -> tuple[Iterator[list[Key]], Progress]:
        if consumer.fetching:
            self.place.feed(consumer.trainer)
            consumer.restore_loaders()
            if consumer.rebuilds_at and self.place.progress == Progress():  # a new DataModule
                self.place.restore(Progress(consumer.rebuilds_at))
            if consumer.resumed_at and not (self.place.restored or self.loaders.host.restart_data):
                self.place.restored = True
                warn(
                    "The checkpoint holds no place in this data, which starts at epoch 0. Whatever"
                    " wraps a training loader must pass on state_dict and load_state_dict."
                )
        # An unset seed is fixed now, so that a later `seed_everything` cannot change the order.
        self.place.seed = self.loaders.seed
        self.maker = dataclasses.replace(self.maker, seed=self.place.seed)
        order = self.loaders.order()
        progress = self.place.begin(consumer, order.epoch_length)
        epoch = 0 if consumer.overfits else progress.epoch
        return order.batches(epoch, progress.consumed), progress


class Loader(DataLoader[Any]):
    """A feed in the shape of a `DataLoader`, which Fabric insists on.

    Its sampler is never asked for anything. It is a `DistributedSampler` because Lightning and
    Fabric would otherwise shard the loader a second time.
    """

    dataset: Feed

    def __init__(self, dataset: Feed, **_rebuilt_with: Any) -> None:
        # `Trainer.predict` builds a loader again, with samplers of its own that are of no use here.
        shard = dataset.shard()
        sampler: Any = DistributedSampler(dataset, shard.world_size, shard.rank, shuffle=False)
        super().__init__(dataset, shard.batch_size, sampler=sampler)
        # Lightning reads these two only in order to give advice.
        workers = dataset.loaders.workers(dataset.maker.sources)
        vars(self).update(num_workers=workers.count, persistent_workers=True)

    def __iter__(self) -> Iterator[Batch]:  # type: ignore[override]
        vars(self)["batch_size"] = self.dataset.shard().batch_size  # the ranks may be up by now
        return self.dataset.loaders.track(self.dataset.stream())

    def __len__(self) -> int:
        return self.dataset.steps()


class TrainingLoader(Loader):
    """Carries the place in the data too, for Fabric and for a Trainer that has no DataModule."""

    def __iter__(self) -> Iterator[Batch]:  # type: ignore[override]
        if (consumer := self.dataset.loaders.consumer()).fetching:
            self.dataset.place.feed(consumer.trainer)
        return super().__iter__()

    def state_dict(self) -> dict[str, Any]:
        return self.dataset.loaders.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.dataset.loaders.load_state_dict(state_dict)
