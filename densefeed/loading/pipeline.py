"""What a task supplies to the loader."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, Literal, Protocol, TypeVar

from densefeed.errors import ConfigError, Naming
from densefeed.loading.cache import Cache
from densefeed.loading.files import Files, Roles
from densefeed.loading.index import Index
from densefeed.loading.order import Chooser, Key, Series
from densefeed.loading.rows import Row, Rows
from densefeed.samples import Array, Batch, Draws, Record


@dataclass(frozen=True)
class Moment:
    """What `finish` may draw on.

    Attributes:
        model: The model as it is now, or None.
        kept: A place for what a later batch of this pass can use; None outside a loader.
    """

    seed: int
    model: Any = None
    kept: dict[str, Any] | None = None


S = TypeVar("S")
P = TypeVar("P")


class Pipeline(ABC, Generic[S, P]):
    """A task's way from a record to a batch, and from a prediction back to the source.

    It runs on several workers at once.
    """

    roles: Roles

    def series(self, training: bool) -> Series | None:
        """The items that each record gives, where they depend on the model."""
        return None

    def prepare(self, training: "Source", threads: int) -> None:
        """Called before any training sample is drawn, with all the records that training uses.

        It may use so many `threads`.
        """

    @abstractmethod
    def read(self, files: Files) -> S:
        """The sample that a record's files hold."""

    def verify(self, sample: S, files: Files) -> None:
        """Refuse what a user's own decoder or `read` got wrong. Ours are held to it by tests."""

    def complete(self, sample: S, files: Files) -> S:
        """What follows `read` alike for several tasks."""
        return sample

    @functools.cached_property
    def reads_with_users_code(self) -> bool:
        parts = (self, getattr(self, "reader", self))
        modules = [type(part).__module__ for part in parts]
        modules += [role.decode.__module__ for role in self.roles.values()]
        return not all(module.startswith("densefeed.") for module in modules)

    @abstractmethod
    def unlabel(self, sample: S) -> S:
        """The sample with every label void, as a filler carries it."""

    @abstractmethod
    def draw(self, sample: S, draws: Draws | None) -> P:
        """Choose what happens to the sample. `draws` is None in validation and test."""

    @abstractmethod
    def render(self, plan: P, row: Row) -> None:
        """Carry out the plan, into the sample's row of the batch."""

    def collate(self, rows: Rows) -> dict[str, Array | Any]:
        """Join the rows. Arrays become tensors; other values pass as they are."""
        return rows.stack()

    def finish(self, keys: Sequence[Key], samples: Sequence[S], moment: Moment) -> Sequence[S]:
        """Take each sample to its key's step, for a source with a `series`.

        Workers only read such samples. This and all that follows it runs on the caller's thread,
        just before the batch is handed over, when the model is not being changed.
        """
        return samples

    def to_source(self, prediction: Any, batch: Batch, row: int, files: Files) -> Any:
        """A model's prediction for a row, as it lies on that sample's files."""
        raise ConfigError(f"{type(self).__name__} has no to_source, so it takes no predictions.")

    def save(self, result: Any, files: Files, folder: Path, submission: bool) -> Path:
        """Write what `to_source` gave; as a `submission`, in the benchmark's layout."""
        raise ConfigError(f"{type(self).__name__} has no save, so it writes no predictions.")

    def joins(self, result: Any) -> bool:
        """Whether what `save` writes of it is a part of one file for the whole split."""
        return False

    def join(self, ids: Sequence[str], folder: Path) -> Path | None:
        """Make that file from the parts in `folder`, if each of the `ids` has its own."""
        raise NotImplementedError


class Sampling(Protocol):
    """A way to choose a source's training samples. Its repr stands in checkpoints."""

    def chooser(self, source: "Source", cache: Cache, workers: int) -> Chooser: ...


@dataclass(frozen=True)
class Source:
    """One dataset's samples in one split, and how they are processed.

    Attributes:
        name: A mixture's name for this part, else "".
        repeat: How often each sample occurs in a training pass.
        weight: Its share of a training pass, in place of `repeat`.
        series: The items that each record gives, where they depend on the model.
        where: What the command line calls its dataset.
        kind: "rest" is unlabelled too: it is what a subset left.
        sampling: Chooses its training samples, in place of shuffling them.
        alter: Changes each sample as it is read, given its record's id.
    """

    index: Index
    pipeline: Pipeline[Any, Any]
    name: str = ""
    repeat: int = 1
    weight: float | None = None
    series: Series | None = None
    where: str = "dataset"
    kind: Literal["labelled", "unlabelled", "rest"] = "labelled"
    sampling: Sampling | None = None
    alter: Callable[[Any, str], Any] | None = None

    @property
    def labelled(self) -> bool:
        return self.kind == "labelled"

    @property
    def size(self) -> int:
        """Its samples, counting each step of a series."""
        return len(self.index) * (self.series.length if self.series else 1)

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
