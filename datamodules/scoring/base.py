"""The interface for scoring one dataset's predictions against its label files."""

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from typing import Any, ClassVar

from densefeed.datamodules.scoring.numbering import Numbering
from densefeed.errors import ConfigError, DataError
from densefeed.loading.files import Files
from densefeed.metrics.base import Scores
from densefeed.samples import Record
from densefeed.storage.store import Store


class Scorer(ABC):
    """Prepares one kind of prediction and its labels for `Scores.update(id, prediction, **truth)`.

    Attributes:
        label_role: The role of the label file in a record.
        label_endings: Predictions may be named like the label files, if these have such an ending.
        joined_names: The possible names of one file that holds every sample's prediction.
    """

    label_role: ClassVar[str]
    label_endings: ClassVar[tuple[str, ...]] = ("",)
    joined_names: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def new_scores(self) -> Scores: ...

    @abstractmethod
    def truth(self, files: Files) -> dict[str, Any]:
        """The arguments of `update` that come from the label files."""

    def kind(self) -> Hashable:
        """A mixture's parts are pooled if this value is equal for them."""
        return type(self.new_scores())

    def headline(self) -> str:
        """The figure that a run on this dataset reports by default."""
        return self.new_scores().headline

    def blank_pixel(self) -> Any:
        """A tensor with any valid prediction for one pixel, or None.

        Before training, a run scores a prediction filled with this value. That detects a validation
        crop which cuts off labelled pixels.
        """
        return None

    def takes(self, result: Any) -> bool:
        """Whether this scorer is the one for a result of the pipeline's `to_source`."""
        return True

    def from_result(self, result: Any, files: Files, truth: dict[str, Any]) -> Any:
        """Convert a result of `to_source` to the prediction that `update` takes."""
        return result

    @abstractmethod
    def saved_names(self, record: Record) -> list[str]:
        """The path of a sample's prediction in each known folder layout, densefeed's first."""

    @abstractmethod
    def from_file(
        self, data: bytes, path: str, numbering: Numbering, files: Files, truth: dict[str, Any]
    ) -> Any:
        """Decode a saved prediction for `update`. Only files of classes use `numbering`."""

    def numberings(self, data: bytes, ours: bool) -> tuple[Numbering, ...]:
        """The ways in which the folder of this file may number its classes, the usual way first.

        `ours` is true if the folder has densefeed's layout.
        """
        return ("dataset",)

    def numbered_classes(self) -> int:
        """The number of classes, if saved files could number them in several ways. Otherwise 0."""
        return 0

    def from_joined(self, store: Store, path: str) -> dict[str, Any]:
        """Read a file with one of the `joined_names`, and return its predictions by id."""
        raise NotImplementedError

    def has_confidences(self, data: bytes) -> bool | None:
        """Whether a file of boxes has its optional column of scores. None if it cannot tell."""
        return None

    def subsets(self) -> tuple[str, ...]:
        """The id prefixes that the benchmark also scores separately, such as "clean/"."""
        return ()

    def check_size(self, prediction: Any, truth: dict[str, Any]) -> None:  # noqa: B027
        """Refuse a saved prediction of another size than its label, as the benchmark does."""


def require_shape(found: tuple[int, ...], wanted: tuple[int, ...]) -> None:
    if found != wanted:
        raise ConfigError(f"It is {list(found)}, but must be {list(wanted)}, like the labels.")


def require_figure(name: str, value: float) -> None:
    """Refuse a test score that is NaN although the predictions are valid."""
    if math.isnan(value):
        raise DataError(
            f"The test set's labels mark nothing that {name} counts. If its label files are"
            " placeholders, remove them, and train with dataset.test_split=0.15."
        )


def refuse_scores_without_labels(logged: Mapping[str, Any]) -> None:
    """Refuse what a model logged for an unlabelled test set, if it looks like scores.

    A metric that has counted no label gives NaN or 0. Other figures, such as timings, pass.
    """
    figures = {name: float(value) for name, value in logged.items()}
    empty = [name for name, value in figures.items() if math.isnan(value)]
    if empty or not any(figures.values()):
        name = min(empty or figures)
        raise DataError(
            f"The test set has no labels, so it cannot be scored: {name} is {figures[name]:g}. Hold"
            " out a labelled one before training, as with dataset.test_split=0.15, or save"
            " predictions with trainer.predict in mode=test."
        )


def cut_off(record: Record) -> ConfigError:
    return ConfigError(
        f"The batch does not show all the labelled pixels of {record.id}, and a benchmark scores"
        " them all. Validate on whole images, as with crop=none or crop=random. To report a score"
        " on the cropped batches, name it, as with metric=val/epe or metric=val/miou."
    )
