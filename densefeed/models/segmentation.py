"""The loss and metric of segmentation models, and the baseline network."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchmetrics import Metric

from densefeed.catalog.tiled_listing import TiledListing
from densefeed.metrics import MeanIoU
from densefeed.models.baseline import BaselineModel, conv
from densefeed.samples import Batch, ignore_for


class Segmenter(BaselineModel):
    """A subclass implements `forward`, from images [B,C,H,W] to logits [B,classes,H,W]."""

    task = "segmentation"
    metric_name = "val/miou"
    weights: Tensor

    def __init__(self, dm: Any, lr: float | None = None) -> None:
        super().__init__(dm, lr)
        self.classes, self.ignore = dm.num_classes, ignore_for(dm.num_classes)
        labelled = slice(dm.label_offset, None, dm.label_stride)
        self.grid: Any = (..., labelled, labelled)  # selects the pixels that have a label
        self.register_buffer("weights", dm.class_weights.clone(), persistent=False)
        catalogs = (dm.catalog, dm.catalog.provider("val"))
        listings = (part.listing for catalog in catalogs for part in catalog.datasets().values())
        self._tiled = any(isinstance(listing, TiledListing) for listing in listings)

    def predict_step(self, batch: Batch, batch_idx: int, dataloader_idx: int = 0) -> Any:
        # Overlapping tiles are blended by their logits.
        return self(batch["image"]) if self._tiled else self.predict(batch)

    def predict(self, batch: Batch) -> Tensor:
        classes: Tensor = self(batch["image"]).max(1).indices
        return classes

    def loss(self, batch: Batch) -> Tensor:
        label, scores = batch["label"], self(batch["image"])[self.grid]
        total = functional.cross_entropy(
            scores, label, self.weights, ignore_index=self.ignore, reduction="sum"
        )
        return total / (label != self.ignore).sum().clamp(min=1)  # type: ignore[no-any-return]

    def new_metric(self) -> Metric:
        return MeanIoU(self.classes)

    def score(self, metric: Metric, prediction: Tensor, batch: Batch) -> None:
        metric.update(prediction[self.grid], batch["label"])


class SegmentationProbe(Segmenter):
    """A few dilated convolutions, and one skip connection."""

    default_lr = 8e-3

    def __init__(self, dm: Any, lr: float | None = None) -> None:
        super().__init__(dm, lr)
        self.fine = nn.Sequential(conv(dm.channels, 12, 2), conv(12, 24, 2))
        self.coarse = nn.Sequential(conv(24, 32, 2), conv(32, 32, 1, 2), conv(32, 32, 1, 4))
        self.head = nn.Conv2d(24 + 32, self.classes, 1)

    def forward(self, image: Tensor) -> Tensor:
        fine = self.fine(image.to(self.dtype))
        coarse = functional.interpolate(self.coarse(fine), fine.shape[-2:], mode="bilinear")
        scores = self.head(torch.cat([fine, coarse], 1))
        return functional.interpolate(scores, image.shape[-2:], mode="bilinear")
