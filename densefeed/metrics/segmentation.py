"""The metric for labelled pixels and points."""

from typing import Any

import torch
from torch import Tensor
from torchmetrics.classification import MulticlassJaccardIndex

from densefeed.errors import ConfigError
from densefeed.samples import IGNORE


class MeanIoU(MulticlassJaccardIndex):
    """mIoU from one confusion matrix over the split, skipping classes whose union is empty.

    `update` takes classes [B,...] or scores [B,classes,...], and the labels [B,...].
    """

    def __init__(self, num_classes: int, ignore_index: int = IGNORE, **metric_options: Any) -> None:
        super().__init__(num_classes, "macro", ignore_index, **metric_options)

    def update(self, preds: Tensor, target: Tensor) -> None:
        # The base class sorts both tensors to check them. In torch's deterministic mode it also
        # allocates pixels x classes^2 numbers, which is 47 GB for one ADE20K image.
        count, shape = self.num_classes, list(preds.shape)
        if preds.ndim == target.ndim + 1 and preds.shape[1:2] == (count,):
            preds = preds.max(1).indices
        if preds.shape != target.shape or preds.is_floating_point():
            raise ConfigError(
                f"The prediction is {preds.dtype} {shape}, but must be whole numbers"
                f" {list(target.shape)} like the labels, or scores with {count} classes on axis 1."
            )
        counted = target.ne(IGNORE if self.ignore_index is None else self.ignore_index)
        truth, guess = target.long() * counted, preds.long() * counted
        for name, values in (("labels", truth), ("predictions", guess)):
            if values.numel() and not 0 <= values.min() <= values.max() < count:
                raise ConfigError(
                    f"The {name} run from {values.min()} to {values.max()}, but MeanIoU has"
                    f" classes 0 to {count - 1}. Check its num_classes and ignore_index."
                )
        cells = torch.bincount(guess.add_(truth, alpha=count).flatten(), minlength=count * count)
        cells[0] -= counted.numel() - counted.count_nonzero()
        self.confmat += cells.view(count, count)
