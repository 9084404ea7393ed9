"""Builds a run's loaders."""

from collections.abc import Sequence

from densefeed.loading.batches import BatchMaker
from densefeed.loading.context import LoaderContext
from densefeed.loading.pipeline import Source
from densefeed.loading.streams import (
    AugmentedStream,
    EvaluationStream,
    Loader,
    TrainingLoader,
    TrainingStream,
)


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
