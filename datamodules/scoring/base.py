"""What it takes to score one dataset's predictions against its label files."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import Any, ClassVar

from densefeed.datamodules.scoring.numbering import Numbering
from densefeed.errors import ConfigError
from densefeed.loading.files import Files
from densefeed.metrics.scores import Scores
from densefeed.samples import Record
from densefeed.storage.store import Store


class Scorer(ABC):
    """One kind of prediction, on its way to `Scores.update(id, prediction, **truth)`."""

    label_role: ClassVar[str]
    label_endings: ClassVar[tuple[str, ...]] = ("",)
    """Those of the label files that hold this kind."""
    joined_names: ClassVar[tuple[str, ...]] = ()
    """Those of a file that holds every sample's prediction."""

    @abstractmethod
    def new_scores(self) -> Scores: ...

    @abstractmethod
    def truth(self, files: Files) -> dict[str, Any]:
        """The arguments of `update` that come from the label files."""

    def kind(self) -> Hashable:
        """Equal for the parts of a mixture that are scored by the same rules, and so pooled."""
        return type(self.new_scores())

    def headline(self) -> str:
        """The figure that a run on this dataset reports by default."""
        return self.new_scores().headline

    def takes(self, result: Any) -> bool:
        """Whether what the pipeline's `to_source` gave is of this kind."""
        return True

    def from_result(self, result: Any, files: Files, truth: dict[str, Any]) -> Any:
        """The prediction as `update` takes it, from what `to_source` gave."""
        return result

    @abstractmethod
    def saved_names(self, record: Record) -> list[str]:
        """A prediction's file in each layout, with ours first."""

    @abstractmethod
    def from_file(
        self, data: bytes, path: str, numbering: Numbering, files: Files, truth: dict[str, Any]
    ) -> Any:
        """The prediction as `update` takes it. `numbering` applies to a file of classes."""

    def numberings(self, data: bytes, ours: bool) -> tuple[Numbering, ...]:
        """How a folder that has this file may number its classes, with the usual way first.

        `ours` says that the folder has the first layout.
        """
        return ("dataset",)

    def from_joined(self, store: Store, path: str) -> dict[str, Any]:
        """The predictions as `update` takes them, by id, from a file of the `joined_names`."""
        raise NotImplementedError

    def has_confidences(self, data: bytes) -> bool | None:
        """Whether a file of boxes has its optional column of scores. None if that says nothing."""
        return None

    def subsets(self) -> tuple[str, ...]:
        """The starts of the ids that the benchmark also scores apart, such as "clean/"."""
        return ()

    def check_size(self, prediction: Any, truth: dict[str, Any]) -> None:  # noqa: B027
        """A benchmark takes a file only at its label's size, though the metrics take coarser."""


def require_shape(found: tuple[int, ...], wanted: tuple[int, ...]) -> None:
    if found != wanted:
        raise ConfigError(f"It is {list(found)}, but must be {list(wanted)}, as they are.")


def cut_off(record: Record) -> ConfigError:
    return ConfigError(
        f"The batch does not show all the labelled pixels of {record.id}, and a benchmark scores"
        " them all. Validate on whole images, as with crop=none or crop=random. To report a score"
        " on the cropped batches, name it, as with metric=val/epe or metric=val/miou."
    )
