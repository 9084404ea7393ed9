"""The figures of labelled pixels and points, from one confusion matrix."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from densefeed.errors import ConfigError
from densefeed.metrics.scores import Scores, known_mean, ratio, shown
from densefeed.metrics.segmentation import count_confusion
from densefeed.samples import IGNORE, MOST_CLASSES, Array, ignore_for


class SegmentationScores(Scores):
    """`miou`, `pixel_accuracy`, `mean_accuracy` and `iou/<class>`, from 0 to 1.

    A class in neither the labels nor the predictions has IoU NaN, and is left out of the mean.
    One that is only predicted has IoU 0, which counts, and is left out of `mean_accuracy`.

    Attributes:
        class_names: As given, but a name that stands twice is followed by its class's number.
    """

    headline = "miou"
    sample_figure = "pixel_accuracy"
    _worst_is_lowest = True
    counts: Tensor

    def __init__(self, class_names: Sequence[str], **metric_options: Any) -> None:
        super().__init__(**metric_options)
        if isinstance(class_names, str | int) or not 1 <= len(class_names) <= MOST_CLASSES:
            raise ConfigError(f"class_names must be a list of 1 to {MOST_CLASSES} names.")
        uses = Counter(class_names)
        self.class_names = tuple(
            name if uses[name] == 1 else f"{name}_{number}"
            for number, name in enumerate(class_names)
        )
        shape = (len(class_names), len(class_names) + 1)
        self.add_state("counts", torch.zeros(shape, dtype=torch.int64), dist_reduce_fx="sum")

    def update(self, id: str, prediction: Tensor | Array, label: Tensor | Array) -> None:
        """`label` is [H,W] or [N]; `prediction` is classes like it, or scores [classes,...].

        A label of 255 is skipped. A prediction of 255 misses its label, and is no class's error.
        With over 255 classes, that is 65535.
        """
        guess, truth = (
            values if isinstance(values, Tensor) else torch.from_numpy(np.array(values))
            for values in (prediction, label)
        )
        classes, truth = len(self.class_names), truth.to(guess.device)
        cells = count_confusion(
            guess[None], truth[None], classes, ignore_for(classes), abstaining=True
        )
        self.counts += cells.to(self.device)
        self._keep(id, int(cells.diagonal().sum()), int(cells.sum()))

    def compute(self) -> dict[str, float]:
        counts = self.counts.cpu().numpy()
        iou, accuracy = class_figures(counts)
        return {
            "miou": known_mean(iou),
            "pixel_accuracy": float(ratio(counts.trace(), counts.sum())),
            "mean_accuracy": known_mean(accuracy),
        } | {f"iou/{name}": float(own) for name, own in zip(self.class_names, iou, strict=True)}

    def confusion(self) -> Array:
        """int64 [C,C+1] over all ranks: true classes in rows; the last column predicts 255."""
        with self._pooled():
            return np.array(self.counts.cpu().numpy())

    def table(self) -> list[list[str]]:
        counts = self.confusion()
        iou, accuracy = class_figures(counts)
        classes = zip(self.class_names, iou, accuracy, strict=True)
        rows = [
            *(row for row in classes if len(iou) <= IGNORE or np.isfinite(row[1])),
            ("mean", known_mean(iou), known_mean(accuracy)),
            ("all labels", np.nan, ratio(counts.trace(), counts.sum())),
        ]
        body = [[name, shown(100 * one), shown(100 * other)] for name, one, other in rows]
        return [["class", "IoU %", "accuracy %"], *body]

    def _sample_figures(self, records: list[Array]) -> list[float]:
        return [ratio(right, labelled) for right, labelled in records]


def class_figures(counts: Array) -> tuple[Array, Array]:
    """float64 [C]: each class's IoU and accuracy, from a [C,C] or [C,C+1] confusion matrix."""
    right, true, predicted = counts.diagonal(), counts.sum(1), counts.sum(0)[: len(counts)]
    return ratio(right, true + predicted - right), ratio(right, true)
