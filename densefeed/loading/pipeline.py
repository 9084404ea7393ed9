"""What a task supplies to the loader."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from densefeed.loading.cache import Cache
from densefeed.loading.index import Index
from densefeed.loading.rows import Row, Rows
from densefeed.samples import Array, Batch, Draws, Record


class Plan(Protocol):
    """What was drawn for one view of a sample."""

    @property
    def params(self) -> dict[str, dict[str, Any]]:
        """Each step that took place, with the values that it drew."""


S = TypeVar("S")
P = TypeVar("P", bound=Plan)


class Pipeline(ABC, Generic[S, P]):
    """The way from a record to a batch. All but `finish` run on several workers at once."""

    def prepare(self, training: Index) -> None:  # noqa: B027
        """Called before any training sample is drawn, with all the records that training uses."""

    @abstractmethod
    def read(self, record: Record, cache: Cache) -> S:
        """Decode the record's files, each through `cache.fetch`."""

    @abstractmethod
    def unlabel(self, sample: S) -> S:
        """The sample with every label void, as a filler carries it."""

    @abstractmethod
    def draw(self, sample: S, draws: Draws | None) -> P:
        """Choose what happens to the sample. `draws` is None in validation and test."""

    @abstractmethod
    def render(self, sample: S, plan: P, row: Row) -> None:
        """Carry out the plan, into the sample's row of the batch."""

    def collate(self, rows: Rows) -> dict[str, Array | Any]:
        """Join the rows. Arrays become tensors; other values pass as they are."""
        return rows.stack()

    def finish(self, batch: Batch) -> Batch:
        """The last word, on the caller's thread, just before the batch is handed over."""
        return batch


@dataclass(frozen=True)
class Source:
    """One dataset's samples in one split, and how they are processed.

    Attributes:
        name: A mixture's name for this part, else "".
        repeat: How often each sample occurs in a training pass.
        weight: Its share of a training pass, in place of `repeat`.
    """

    index: Index
    pipeline: Pipeline[Any, Any]
    name: str = ""
    repeat: int = 1
    weight: float | None = None

    def label(self, sample_id: str) -> str:
        """The id as batches give it."""
        return f"{self.name}/{sample_id}" if self.name else sample_id
