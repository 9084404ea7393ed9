"""Metrics for labelled pixels and points, computed from one confusion matrix."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.classification import MulticlassJaccardIndex

from densefeed.errors import ConfigError, warn
from densefeed.metrics import logits
from densefeed.metrics.base import Scores, by_class, formatted, known_mean, ratio
from densefeed.metrics.grids import enlarged
from densefeed.samples import IGNORE, MOST_CLASSES, Array, ignore_for


class _TakesBinaryOutput(Metric):
    """A metric that finds out over all its updates whether a single channel holds logits."""

    evidence: Tensor

    def _expect(self, binary_output: logits.BinaryOutput | None) -> None:
        self.binary_output = binary_output
        self.add_state("evidence", torch.zeros(2, dtype=torch.int64), dist_reduce_fx="sum")

    def _with_both_classes(self, preds: Tensor, target: Tensor, classes: int) -> Tensor:
        if preds.ndim != target.ndim + 1 or not logits.is_binary(preds, classes, 1):
            return preds
        if self.binary_output is None:
            self.evidence += logits.evidence_in(preds).to(self.device)
        return logits.as_two_channels(preds, self.binary_output or "logit", 1)

    def _is_undecided(self) -> bool:
        if undecided := logits.is_undecided(self.evidence):
            warn(f"The scores are NaN. {logits.UNDECIDED}")
        return undecided


class MeanIoU(MulticlassJaccardIndex, _TakesBinaryOutput):
    """mIoU from one confusion matrix over the split, skipping classes whose union is empty.

    `update` takes classes [B,...] or scores [B,classes,...], and the labels [B,...]. With two
    classes it also takes one channel [B,1,...] for the second class. `binary_output` says whether
    that is a "logit" or a "probability". Without it, the result is NaN if it could be either.
    `ignore_index` defaults to the DataModules' own: 255, or 65535 with over 255 classes.
    """

    def __init__(
        self,
        num_classes: int,
        ignore_index: int | None = None,
        *,
        binary_output: logits.BinaryOutput | None = None,
        **metric_options: Any,
    ) -> None:
        self._ignored = ignore_for(num_classes) if ignore_index is None else ignore_index
        if self._ignored == IGNORE and num_classes > IGNORE:
            raise ConfigError(
                f"ignore_index is {IGNORE}, which is one of MeanIoU's {num_classes} classes. Leave"
                " it out, or give dm.ignore_index."
            )
        super().__init__(num_classes, "macro", self._ignored, **metric_options)
        self._expect(binary_output)

    def update(self, preds: Tensor, target: Tensor) -> None:
        preds = self._with_both_classes(preds, target, self.num_classes)
        # The base class sorts both tensors to check them. In torch's deterministic mode it also
        # allocates pixels x classes^2 numbers, which is 47 GB for one ADE20K image.
        self.confmat += count_confusion(preds, target, self.num_classes, self._ignored)

    def compute(self) -> Tensor:
        miou = super().compute()
        return torch.full_like(miou, torch.nan) if self._is_undecided() else miou


def count_confusion(
    preds: Tensor, target: Tensor, count: int, ignored: int, abstaining: bool = False
) -> Tensor:
    """int64 [count,count]: how often each true class (row) got each prediction (column).

    With `abstaining`, a prediction may be `ignored` too, and an extra last column counts these.
    """
    shape = list(preds.shape)
    columns = count + 1 if abstaining else count
    # Scores are floats with four axes, and class numbers are integers with fewer axes.
    is_plausible = preds.is_floating_point() == (preds.ndim == 4)
    if target.ndim == 3 and is_plausible:
        preds = enlarged(preds, target.shape[1:])
    if preds.ndim == target.ndim + 1 and preds.shape[1:2] == (count,):
        preds = preds.max(1).indices
    if preds.shape != target.shape or preds.is_floating_point():
        raise ConfigError(
            f"The prediction is {preds.dtype} {shape}, but must be whole numbers"
            f" {list(target.shape)} like the labels, or scores with {count} classes on axis 1."
        )
    truth = target.long()  # in uint8, 255 would compare equal to 65535
    counted = truth.ne(ignored)
    # Ignored pixels go to the first cell, and are subtracted later. That is faster than indexing.
    truth, guess = truth * counted, preds.long() * counted
    abstained = guess.eq(ignored) if abstaining else None
    if abstained is not None:
        guess.masked_fill_(abstained, 0)
    for name, values in (("labels", truth), ("predictions", guess)):
        if values.numel() and not 0 <= values.min() <= values.max() < count:
            raise ConfigError(
                f"The {name} run from {values.min()} to {values.max()}, but the metric has"
                f" classes 0 to {count - 1}. Check its classes, and that {ignored} marks no label."
            )
    if abstained is not None:
        guess.masked_fill_(abstained, count)
    cells = torch.bincount(guess.add_(truth, alpha=columns).flatten(), minlength=count * columns)
    cells[0] -= counted.numel() - counted.count_nonzero()
    return cells.view(count, columns)


class SegmentationScores(Scores, _TakesBinaryOutput):
    """`miou`, `pixel_accuracy`, `mean_accuracy`, `dice` and `scene_dice`, from 0 to 1.

    `iou/<class>`, `dice/<class>` and `scene_dice/<class>` give each class's figure. `dice` pools
    all pixels, like scikit-learn's macro F1. `scene_dice` first takes a class's Dice in each scene
    whose labels or predictions have the class, and then the mean over those scenes.

    A class in neither the labels nor the predictions has IoU NaN, and is left out of the mean.
    A class that is only predicted has IoU 0. It counts in `miou`, but not in `mean_accuracy`.

    `worst` ranks by `miou_cost`, the rise in mIoU if the sample is left out. A small class weighs
    as much in it as a large one, so a sample in which a small class is mislabelled ranks high.

    Attributes:
        class_names: As given, except that a repeated name gets its class number as a suffix.
        scenes: The scene of each id, such as its patient. Any other id is a scene of its own.
        binary_output: As for `MeanIoU`.
    """

    headline = "miou"
    sample_figure = "miou_cost"
    counts: Tensor

    def __init__(
        self,
        class_names: Sequence[str],
        scenes: Mapping[str, str] | None = None,
        *,
        binary_output: logits.BinaryOutput | None = None,
        **metric_options: Any,
    ) -> None:
        super().__init__(**metric_options)
        self._expect(binary_output)
        self.scenes = scenes or {}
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

        A label of 255 is skipped. A prediction of 255 is a miss of its label, but not a false
        positive of any class. With over 255 classes, 65535 takes the place of 255.
        """
        guess, truth = (
            values if isinstance(values, Tensor) else torch.from_numpy(np.array(values))
            for values in (prediction, label)
        )
        classes = len(self.class_names)
        truth = truth[None].to(guess.device)
        guess = self._with_both_classes(guess[None], truth, classes)
        cells = count_confusion(guess, truth, classes, ignore_for(classes), abstaining=True)
        self.counts += cells.to(self.device)
        right = cells.diagonal()
        union = cells.sum(1) + cells.sum(0)[:classes] - right
        present = union.nonzero()[:, 0]
        self.keep(id, torch.stack([present, right[present], union[present]]).cpu().numpy())

    def kept(self) -> tuple[list[str], list[Array]]:
        return ([], []) if self._is_undecided() else super().kept()

    def _counts(self) -> Array:
        counts = np.array(self.counts.cpu().numpy())
        return np.zeros_like(counts) if self._is_undecided() else counts

    def compute(self) -> dict[str, float]:
        counts = self._counts()
        iou, accuracy = class_figures(counts)
        dice, scene_dice = _dice(iou), self._scene_dice()
        figures = {
            "miou": known_mean(iou),
            "pixel_accuracy": float(ratio(counts.trace(), counts.sum())),
            "mean_accuracy": known_mean(accuracy),
            "dice": known_mean(dice),
            "scene_dice": known_mean(scene_dice),
        }
        for figure, values in (("iou", iou), ("dice", dice), ("scene_dice", scene_dice)):
            figures |= by_class(figure, self.class_names, values)
        return figures

    def _scene_dice(self) -> Array:
        """float64 [C]: each class's mean Dice over the scenes that have it."""
        by_scene = defaultdict(list)
        for sample_id, entry in zip(*self.kept(), strict=True):
            by_scene[self.scenes.get(sample_id, sample_id)].append(entry)
        total, count = np.zeros((2, len(self.class_names)))
        for entries in by_scene.values():
            dice = _dice(ratio(*sum(map(self._areas, entries), np.zeros((2, 1)))))
            total += np.nan_to_num(dice)
            count += np.isfinite(dice)
        return np.asarray(ratio(total, count))

    def _areas(self, entry: Array) -> Array:
        """[2,classes]: a sample's intersections and unions."""
        present, *values = entry.reshape(3, -1)
        full = np.zeros((2, len(self.class_names)))
        full[:, present.astype(int)] = values
        return full

    def confusion(self) -> Array:
        """int64 [C,C+1]: the confusion matrix over all ranks. Rows are true classes.

        The last column counts the labels for which no class was predicted.
        """
        with self._pooled():
            return self._counts()

    def table(self) -> list[list[str]]:
        counts = self.confusion()
        iou, accuracy = class_figures(counts)
        classes = zip(self.class_names, iou, accuracy, strict=True)
        rows = [  # With very many classes, the table leaves out those that never occur.
            *(row for row in classes if len(iou) <= IGNORE or np.isfinite(row[1])),
            ("mean", known_mean(iou), known_mean(accuracy)),
            ("all labels", np.nan, ratio(counts.trace(), counts.sum())),
        ]
        body = [[name, formatted(100 * one), formatted(100 * other)] for name, one, other in rows]
        return [["class", "IoU %", "accuracy %"], *body]

    def sample_figures(self, entries: list[Array]) -> list[float]:
        total = sum(map(self._areas, entries), np.zeros((2, 1)))
        miou = known_mean(ratio(*total))

        def cost(entry: Array) -> float:
            without = known_mean(ratio(*(total - self._areas(entry))))
            return float(np.nan_to_num(without - miou))  # `without` is NaN if there is one sample

        return [cost(entry) if len(entry) else np.nan for entry in entries]


def _dice(iou: Array) -> Array:
    return np.asarray(2 * iou / (1 + iou))


def class_figures(counts: Array) -> tuple[Array, Array]:
    """float64 [C]: each class's IoU and accuracy, from a [C,C] or [C,C+1] confusion matrix."""
    right, true, predicted = counts.diagonal(), counts.sum(1), counts.sum(0)[: len(counts)]
    return ratio(right, true + predicted - right), ratio(right, true)
