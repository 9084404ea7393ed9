"""A baseline model for point segmentation, from the features of each point and its pillar."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchmetrics import Metric

from densefeed.errors import ConfigError
from densefeed.metrics import MeanIoU
from densefeed.models.baseline import BaselineModel
from densefeed.models.pillars import PillarMap
from densefeed.samples import IGNORE, Batch


class PointProbe(BaselineModel):
    task = "lidar"
    metric_name = "val/miou"
    default_lr = 1.5e-2
    weights: Tensor | None

    def __init__(self, dm: Any, lr: float | None = None) -> None:
        super().__init__(dm, lr)
        if not dm.point_class_names:
            raise ConfigError(
                "model=points needs a label for each point. Set segmentation=true, or use"
                " model=pillars."
            )
        self.classes, self.map = len(dm.point_class_names), PillarMap(dm)
        weights = dm.class_weights.clone() if dm.class_weighting else None
        self.register_buffer("weights", weights, persistent=False)
        self.context = nn.Conv2d(32, 16, 1)
        self.head = nn.Linear(16, self.classes)

    def forward(self, points: Tensor, samples: int) -> Tensor:
        """Class logits [N,K] for `points` [N,1+C]."""
        features, per_point, cells = self.map(points, samples)
        context = self.context(features).permute(0, 2, 3, 1).flatten(0, 2)
        around = functional.pad(context, (0, 0, 0, 1)).index_select(0, cells)
        logits: Tensor = self.head((per_point + around).relu())
        return logits

    def loss(self, batch: Batch) -> Tensor:
        logits, labels = self(batch["points"], len(batch["id"])).float(), batch["point_labels"]
        # Most points are road, and without weights a short run never finds the rare classes.
        counts = torch.bincount(labels, minlength=self.classes)[: self.classes]
        weights = (counts + 100.0) ** -0.5 if self.weights is None else self.weights.float()
        total = functional.cross_entropy(
            logits, labels, weights, ignore_index=IGNORE, reduction="sum"
        )
        return total / (weights * counts).sum().clamp(min=1)

    def predict(self, batch: Batch) -> list[Tensor]:
        classes = self(batch["points"], len(batch["id"])).max(1).indices
        return list(classes.split(batch["num_points"].tolist()))

    def new_metric(self) -> Metric:
        return MeanIoU(self.classes)

    def score(self, metric: Metric, prediction: list[Tensor], batch: Batch) -> None:
        skipped = batch["is_filler"].repeat_interleave(batch["num_points"])
        if len(skipped):
            metric.update(torch.cat(prediction), batch["point_labels"].masked_fill(skipped, IGNORE))
