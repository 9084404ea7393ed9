"""The batches of a split. A stream finds out its ranks and its device when it is iterated."""

import dataclasses
import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any

from torch.utils.data import Dataset

from densefeed.errors import ConfigError, warn
from densefeed.loading.batches import BatchMaker
from densefeed.loading.context import LoaderContext
from densefeed.loading.loop_state import LoopState
from densefeed.loading.order import Key, Shard, evaluation_batches, rollout_batches
from densefeed.loading.progress import Progress
from densefeed.loading.rows import Memory
from densefeed.loading.workers import Workers
from densefeed.samples import Batch


class BatchStream(Dataset[Any], ABC):
    """The batches of one split. Its length is the number of samples in one pass."""

    trains = False

    def __init__(self, loaders: LoaderContext, maker: BatchMaker) -> None:
        self.loaders, self.maker, self.tracker = loaders, maker, loaders.tracker
        self._memory, self._compared = Memory(), False
        self.at_last_batch = False

    @abstractmethod
    def __len__(self) -> int: ...

    def shard(self) -> Shard:
        return self.loaders.shard()

    @abstractmethod
    def steps(self) -> int:
        """The number of batches in an epoch."""

    @abstractmethod
    def begin(self, state: LoopState) -> tuple[Iterator[list[Key]], Progress]:
        """Start a pass. Returns each batch's keys, and the `Progress` that counts the batches."""

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass that of `epoch`. Only training data has epochs."""

    def rewind(self) -> None:
        """Make the next pass begin with its first batch, even after a resume."""

    def last_rows(self) -> int:
        """The number of real samples in the last global batch if it is not full, or else 0."""
        return 0

    def __getitems__(self, take: Any) -> Any:
        """A plain DataLoader calls this with each item of its batch sampler. See `Accelerated`."""
        if not callable(take):
            raise ConfigError(
                "A densefeed loader makes whole batches, so it cannot be a dataset of another"
                " loader. With Hugging Face, use densefeed.huggingface.Trainer(model, args,"
                " datamodule=dm). With accelerate, call accelerator.prepare(loader) first."
            )
        return take()

    def stream(self, first: int | None = None) -> Generator[Batch, None, None]:
        """One pass. It begins with the epoch's batch number `first`, or where it was resumed."""
        # This is a generator so that nothing happens before the first batch: Lightning makes its
        # iterator before it has restored all of its state.
        loaders = self.loaders
        kept: dict[str, Any] = {}
        state = loaders.loop_state()
        workers = loaders.workers(self.maker.sources)
        shard = self.shard()
        if state.overruns:
            return
        if first is not None:
            self.rewind()
        keys, progress = self.begin(state)
        if first:
            keys = itertools.islice(keys, first, None)
            progress.consumed = first * shard.global_batch
        end = self.steps() * shard.global_batch
        if state.fetching and not self._compared and shard.world_size > 1:
            state.require_equal_ranks(f"{loaders.describe()}, {progress}")
            self._compared = True
        self.maker.refresh()
        self._memory.pinned = workers.cuda is not None
        with closing(self._make(workers, keys)) as batches:
            for batch in batches:
                finished = loaders.host.format_batch(self.maker.finish(batch, self._memory, kept))
                state.hand_over(finished, loaders.host.finish_batch)
                progress.consumed += shard.global_batch
                self.at_last_batch = progress.consumed >= end
                yield finished

    def _make(self, workers: Workers, keys: Iterator[list[Key]]) -> Generator[Batch, None, None]:
        """A teardown ends the workers. If the pass goes on after it, they are started again."""
        while following := next(keys, None):
            keys, ahead = itertools.tee(itertools.chain([following], keys))
            batches = self.loaders.track(workers.run(self.maker, ahead, self._memory))
            with closing(batches):
                for batch in batches:
                    next(keys)
                    yield batch


class EvaluationStream(BatchStream):
    """The samples of one source, in order."""

    def __len__(self) -> int:
        return self.maker.sources[0].size

    def shard(self) -> Shard:
        return self.loaders.shard(evaluation=True)

    def steps(self) -> int:
        rollout, shard = self.maker.sources[0].rollout, self.shard()
        run = rollout.length if rollout and rollout.contiguous else 1
        runs_per_rank = math.ceil(len(self) / run / shard.world_size)  # a run stays on one rank
        return math.ceil(runs_per_rank * run / shard.batch_size)

    def last_rows(self) -> int:
        rollout = self.maker.sources[0].rollout
        if rollout and rollout.contiguous:  # its fillers are not all at the end
            return 0
        return len(self) % self.shard().global_batch

    def keys(self) -> Iterator[list[Key]]:
        source = self.maker.sources[0]
        if source.rollout:
            return rollout_batches(len(source.index), source.rollout, self.shard())
        return evaluation_batches(len(self), self.shard())

    def begin(self, state: LoopState) -> tuple[Iterator[list[Key]], Progress]:
        return self.keys(), Progress()


class AugmentedStream(BatchStream):
    """Each sample of each source once and in order, in batches of about equal size.

    They get the training augmentation, drawn anew on each pass.
    """

    _passes = 0

    def __len__(self) -> int:
        return sum(len(source.index) for source in self.maker.sources)

    def steps(self) -> int:
        return math.ceil(len(self) / self.shard().global_batch)

    def begin(self, state: LoopState) -> tuple[Iterator[list[Key]], Progress]:
        self.maker = dataclasses.replace(self.maker, seed=self.loaders.seed)
        steps, skipped = self.steps(), 0
        # This stream saves no state, since Lightning refuses a checkpoint whose number of loader
        # states has changed. It works out where to resume from the Trainer's counters.
        if not self._passes and (resumed := state.resumed_at):
            batches_done, batches_per_epoch = resumed
            epochs, within = divmod(batches_done, batches_per_epoch)
            passes, skipped = divmod(within, steps)
            self._passes = epochs * math.ceil(batches_per_epoch / steps) + passes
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


class TrainingStream(BatchStream):
    """The training batches. Each pass is the next epoch."""

    trains = True

    def __len__(self) -> int:
        return self.loaders.order().pass_length

    def steps(self) -> int:
        return self.loaders.order().steps

    def set_epoch(self, epoch: int) -> None:
        progress = self.tracker.progress
        if not (progress.resuming and progress.epoch == epoch):
            self.tracker.progress = Progress(epoch)

    def rewind(self) -> None:
        start = self.tracker.progress.next_start(self.loaders.order().epoch_length)
        self.tracker.progress = Progress(start.epoch)

    def begin(self, state: LoopState) -> tuple[Iterator[list[Key]], Progress]:
        if state.fetching:
            self.tracker.attach(state.trainer)
            state.restore_loaders()
            if state.rebuilds_at and self.tracker.progress == Progress():  # a new DataModule
                self.tracker.restore(Progress(state.rebuilds_at))
            if state.resumed_at and not (self.tracker.restored or self.loaders.host.restart_data):
                self.tracker.restored = True
                warn(
                    "The checkpoint holds no position in this data, which starts at epoch 0. "
                    "Code that wraps a training loader must pass on state_dict and load_state_dict."
                )
        # An unset seed is fixed now, so that a later `seed_everything` cannot change the order.
        self.tracker.seed = self.loaders.seed
        self.maker = dataclasses.replace(self.maker, seed=self.tracker.seed)
        order = self.loaders.order()
        progress = self.tracker.begin(state, order.epoch_length)
        epoch = 0 if state.overfits else progress.epoch
        return order.batches(epoch, progress.consumed), progress
