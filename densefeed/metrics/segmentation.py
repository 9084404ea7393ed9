"""The metric for labelled pixels and points."""

from typing import Any

import torch
from torch import Tensor
from torchmetrics.classification import MulticlassJaccardIndex

from densefeed.errors import ConfigError
from densefeed.metrics.grids import enlarged
from densefeed.samples import IGNORE, ignore_for


class MeanIoU(MulticlassJaccardIndex):
    """mIoU from one confusion matrix over the split, skipping classes whose union is empty.

    `update` takes classes [B,...] or scores [B,classes,...], and the labels [B,...].
    `ignore_index` defaults to the DataModules' own: 255, or 65535 with over 255 classes.
    """

    def __init__(
        self, num_classes: int, ignore_index: int | None = None, **metric_options: Any
    ) -> None:
        self._ignored = ignore_for(num_classes) if ignore_index is None else ignore_index
        if self._ignored == IGNORE < num_classes:
            raise ConfigError(
                f"ignore_index is {IGNORE}, which is one of MeanIoU's {num_classes} classes. Leave"
                " it out, or give dm.ignore_index."
            )
        super().__init__(num_classes, "macro", self._ignored, **metric_options)

    def update(self, preds: Tensor, target: Tensor) -> None:
        # The base class sorts both tensors to check them. In torch's deterministic mode it also
        # allocates pixels x classes^2 numbers, which is 47 GB for one ADE20K image.
        self.confmat += count_confusion(preds, target, self.num_classes, self._ignored)


def count_confusion(
    preds: Tensor, target: Tensor, count: int, ignored: int, abstaining: bool = False
) -> Tensor:
    """int64 [count,count]: how often each true class (row) got each prediction (column).

    With `abstaining`, a prediction may be `ignored` too, and one more column counts those.
    """
    shape, columns = list(preds.shape), count + abstaining
    if target.ndim == 3 and preds.is_floating_point() == (preds.ndim == 4):
        preds = enlarged(preds, target.shape[1:])
    if preds.ndim == target.ndim + 1 and preds.shape[1:2] == (count,):
        preds = preds.max(1).indices
    if preds.shape != target.shape or preds.is_floating_point():
        raise ConfigError(
            f"The prediction is {preds.dtype} {shape}, but must be whole numbers"
            f" {list(target.shape)} like the labels, or scores with {count} classes on axis 1."
        )
    counted = (truth := target.long()).ne(ignored)  # uint8 would take 65535 for 255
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
