"""The metric for labelled pixels and points."""

from typing import Any

from torchmetrics.classification import MulticlassJaccardIndex

from densefeed.samples import IGNORE


class MeanIoU(MulticlassJaccardIndex):
    """mIoU from one confusion matrix over the split, skipping classes whose union is empty.

    `update` takes classes [B,...] or scores [B,classes,...], and the labels [B,...].
    """

    def __init__(self, num_classes: int, ignore_index: int = IGNORE, **metric_options: Any) -> None:
        super().__init__(num_classes, "macro", ignore_index, **metric_options)
