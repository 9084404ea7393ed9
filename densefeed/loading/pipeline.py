"""The pipeline that a task supplies to the loader, and the sources that it runs on."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, Literal, Protocol, TypeVar

from densefeed.errors import ConfigError, Naming
from densefeed.loading.cache import Cache
from densefeed.loading.files import Files, Roles
from densefeed.loading.index import Index
from densefeed.loading.order import Chooser, Key, Rollout
from densefeed.loading.rows import Row, Rows
from densefeed.samples import Array, Batch, Draws, Record


@dataclass(frozen=True)
class FinishContext:
    """The inputs of `Pipeline.finish`, beside the samples.

    Attributes:
        model: The model as it is now, or None.
        kept: Results that a later batch of this pass can reuse. It is None outside a loader.
    """

    seed: int
    model: Any = None
    kept: dict[str, Any] | None = None


S = TypeVar("S")
P = TypeVar("P")


class Pipeline(ABC, Generic[S, P]):
    """Turns records into batches, and maps predictions back to the source data.

    It runs on several workers at once.
    """

    roles: Roles

    def rollout(self, training: bool) -> Rollout | None:
        """How many samples each record gives, if they depend on the model."""
        return None

    def grouped(self, source: "Source", training: bool) -> "Source":
        """The source to load, given a split's final records. Flow joins pairs into clips here."""
        return source

    def prepare(self, training: "Source", threads: int) -> None:
        """Called before any training sample is drawn, with all the records that training uses.

        `threads` is how many threads it may use.
        """

    @abstractmethod
    def read(self, files: Files) -> S:
        """The sample that a record's files hold."""

    def verify(self, sample: S, files: Files) -> None:
        """Check the output of a user's own decoder or `read`. It is not called for ours."""

    def complete(self, sample: S, files: Files) -> S:
        """Add what several tasks read in the same way, such as further maps."""
        return sample

    @functools.cached_property
    def reads_with_users_code(self) -> bool:
        parts = (self, getattr(self, "reader", self))
        modules = [type(part).__module__ for part in parts]
        modules += [role.decode.__module__ for role in self.roles.values()]
        return not all(module.startswith("densefeed.") for module in modules)

    @abstractmethod
    def unlabel(self, sample: S) -> S:
        """The sample with all its labels marked as unknown, for use as a filler."""

    @abstractmethod
    def draw(self, sample: S, draws: Draws | None) -> P:
        """Choose what happens to the sample. `draws` is None in validation and test."""

    def draw_together(self, samples: Sequence[S], draws: Sequence[Draws | None]) -> list[P]:
        """What `draw` gives for each sample. Workers call it only if no user's code is involved."""
        return list(map(self.draw, samples, draws))

    @abstractmethod
    def render(self, plan: P, row: Row) -> None:
        """Carry out the plan, into the sample's row of the batch."""

    def collate(self, rows: Rows) -> dict[str, Array | Any]:
        """Join the rows. Arrays become tensors; other values pass as they are."""
        return rows.stack()

    def finish(
        self, keys: Sequence[Key], samples: Sequence[S], context: FinishContext
    ) -> Sequence[S]:
        """Run each sample's rollout as far as its key's `step`.

        Workers only read such samples. This stage and the later ones run on the training thread,
        just before the batch is handed over, when the model is not being changed.
        """
        return samples

    def to_source(self, prediction: Any, batch: Batch, row: int, files: Files) -> Any:
        """A model's prediction for a row, in the coordinates of that sample's files."""
        raise ConfigError(f"{type(self).__name__} has no to_source, so it takes no predictions.")

    def results(
        self, prediction: Any, batch: Batch, row: int, files: Files
    ) -> Iterator[tuple[Files, Any]]:
        """Each record in a row, with its result of `to_source`. A clip holds several records."""
        yield files, self.to_source(prediction, batch, row, files)

    def save(self, result: Any, files: Files, folder: Path, submission: bool) -> Path:
        """Write the result of `to_source`. A `submission` uses the benchmark's layout."""
        raise ConfigError(f"{type(self).__name__} has no save, so it writes no predictions.")

    def joins(self, result: Any) -> bool:
        """Whether `save` writes this result as a part of one file for the whole split."""
        return False

    def join(self, ids: Sequence[str], folder: Path) -> Path | None:
        """Join the parts in `folder` into that file, if each of the `ids` has a part."""
        raise NotImplementedError


class Sampling(Protocol):
    """A way to choose a source's training samples. Checkpoints store its repr."""

    def chooser(self, source: "Source", cache: Cache, workers: int) -> Chooser: ...


@dataclass(frozen=True)
class Source:
    """One dataset's samples in one split, and how they are processed.

    Attributes:
        name: A mixture's name for this part, else "".
        repeat: How often each sample occurs in a training pass.
        weight: Its share of a training pass, in place of `repeat`.
        rollout: How many samples each record gives, if they depend on the model.
        where: The dataset's name in overrides, such as `val_dataset`.
        kind: "rest" means the samples that `dataset.subset` left out, used without labels.
        sampling: Chooses its training samples, in place of shuffling them.
        alter: Changes each sample as it is read, given its record's id.
        members: All the records, if a sample joins several. `index` then has the first record of
            each sample.
    """

    index: Index
    pipeline: Pipeline[Any, Any]
    name: str = ""
    repeat: int = 1
    weight: float | None = None
    rollout: Rollout | None = None
    where: str = "dataset"
    kind: Literal["labelled", "unlabelled", "rest"] = "labelled"
    sampling: Sampling | None = None
    alter: Callable[[Any, str], Any] | None = None
    members: Index | None = None

    @property
    def records(self) -> Index:
        """Every record that the samples are read from."""
        return self.index if self.members is None else self.members

    @property
    def labelled(self) -> bool:
        return self.kind == "labelled"

    @property
    def size(self) -> int:
        """The number of samples, counting every sample of a rollout."""
        return len(self.index) * (self.rollout.length if self.rollout else 1)

    def files(self, record: Record, cache: Cache) -> Files:
        return Files(record, self.pipeline.roles, self.index.store, cache)

    def read(self, record: Record, cache: Cache) -> Any:
        sample = self.pipeline.read(files := self.files(record, cache))
        if self.pipeline.reads_with_users_code:
            self.pipeline.verify(sample, files)
        sample = self.pipeline.complete(sample, files)
        return self.alter(sample, record.id) if self.alter else sample

    def naming(self, sample_id: str) -> Naming:
        """A context whose errors name the sample, and this dataset's settings."""
        return Naming(self.where, self.label(sample_id))

    def label(self, sample_id: str) -> str:
        """The id as batches give it."""
        return f"{self.name}/{sample_id}" if self.name else sample_id
