"""The loaders that users iterate, and the object that builds them for a run."""

from collections.abc import Iterator, Sequence
from typing import Any

from torch.utils.data import DataLoader, DistributedSampler

from densefeed.loading.accelerated import Accelerated, calling_accelerator
from densefeed.loading.batches import BatchMaker
from densefeed.loading.context import LoaderContext
from densefeed.loading.pipeline import Source
from densefeed.loading.streams import (
    AugmentedStream,
    BatchStream,
    EvaluationStream,
    TrainingStream,
)
from densefeed.samples import Batch


class Loader(DataLoader[Any]):
    """A `BatchStream` as a `DataLoader`, because Fabric accepts no other class.

    Its sampler is never used. It is a `DistributedSampler` because Lightning and
    Fabric would otherwise shard the loader a second time.
    """

    dataset: BatchStream
    _accelerated: Accelerated | None = None
    _counted = False

    def __init__(self, dataset: BatchStream, **_rebuilt_with: Any) -> None:
        # `Trainer.predict` builds a loader again, with samplers of its own that are of no use here.
        shard = dataset.shard()
        sampler: Any = DistributedSampler(dataset, shard.world_size, shard.rank, shuffle=False)
        super().__init__(dataset, shard.batch_size, sampler=sampler)
        # Lightning reads these two only in order to give advice.
        workers = dataset.loaders.workers(dataset.maker.sources)
        vars(self).update(num_workers=workers.count, persistent_workers=True)

    def __iter__(self) -> Iterator[Batch]:  # type: ignore[override]
        vars(self)["batch_size"] = self.dataset.shard().batch_size  # the ranks may have started
        self._follow_accelerator()
        return self._accelerated.batches() if self._accelerated else self.dataset.stream()

    def __len__(self) -> int:
        self._follow_accelerator()
        self._counted = self._counted or not self._accelerated
        return self.dataset.steps()

    def __getitems__(self, indices: Any) -> Any:
        return self.dataset.__getitems__(indices)

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass that of `epoch`. Without this call, each pass is the next epoch."""
        self.dataset.set_epoch(epoch)

    def _follow_accelerator(self) -> None:
        accelerator = calling_accelerator()
        if accelerator and not (self._accelerated and self._accelerated.accelerator is accelerator):
            self._accelerated = Accelerated(self.dataset, accelerator, self._counted)
            vars(self).update(self._accelerated.loader_attributes())

    @property
    def _is_accelerate_prepared(self) -> bool:
        """If this is true, `Accelerator.prepare` returns the loader unchanged."""
        self._follow_accelerator()
        return self._accelerated is not None

    @_is_accelerate_prepared.setter
    def _is_accelerate_prepared(self, _: bool) -> None:
        pass


class TrainingLoader(Loader):
    """Saves and restores the training progress itself, for use without a DataModule."""

    use_stateful_dataloader = True  # accelerate's `save_state` and `load_state` then include it

    def __iter__(self) -> Iterator[Batch]:  # type: ignore[override]
        if (state := self.dataset.loaders.loop_state()).fetching:
            self.dataset.tracker.attach(state.trainer)
        return super().__iter__()

    def state_dict(self) -> dict[str, Any]:
        return self.dataset.loaders.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.dataset.loaders.load_state_dict(state_dict)


class Loaders(LoaderContext):
    """This is `dm.loaders`. All the loaders that it builds share its settings and workers."""

    def training(self) -> TrainingLoader:
        return TrainingLoader(TrainingStream(self, self.training_maker()))

    def evaluation(self, split: str) -> list[Loader]:
        """One loader for each of the split's sources."""
        return [Loader(EvaluationStream(self, self.maker([s]))) for s in self.sources(split)]

    def augmented(self, sources: Sequence[Source]) -> Loader:
        """A loader that gives each sample once in a pass, with the training augmentation."""
        maker = BatchMaker(sources, self.cache, self.seed, self.num_augments)
        return Loader(AugmentedStream(self, maker))
