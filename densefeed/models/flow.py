"""A baseline model for flow: one local cost volume at a quarter of the resolution."""

import itertools
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchmetrics import Metric

from densefeed.datamodules import DataModule
from densefeed.errors import ConfigError
from densefeed.metrics import EndPointError
from densefeed.models.baseline import BaselineModel, conv
from densefeed.samples import Batch

_STRIDE, _REACH = 4, 3  # the cost volume covers motion of up to 12 pixels


class FlowEstimator(BaselineModel):
    """A subclass implements `loss`, and `forward` from frames [B,2,C,H,W] to flow [B,2,H,W]."""

    task = "flow"
    metric_name = "val/epe"

    def setup(self, stage: str) -> None:
        dm = getattr(self.trainer, "datamodule", None) if stage == "fit" else None
        sources = dm.catalog.sources("train") if isinstance(dm, DataModule) else []
        if sources and not any("flow" in source.pipeline.roles for source in sources):
            raise ConfigError(
                "The baseline models learn from true flow, and dataset.labelled=false gives none."
                " Give a model with a photometric loss, with model=custom."
            )
        super().setup(stage)

    def training_step(self, batch: Batch) -> Tensor:
        if batch["images"].shape[1] > 2:  # each pair of a clip is estimated alone
            labels = {key: batch[key].flatten(0, 1) for key in ("flow", "valid")}
            batch = labels | {"images": _pairs(batch["images"])}
        return super().training_step(batch)

    def predict(self, batch: Batch) -> Tensor:
        images = batch["images"]
        if images.shape[1] > 2:
            return torch.unflatten(self.predict({"images": _pairs(images)}), 0, (len(images), -1))
        flow: Tensor = self(images)
        return flow

    def new_metric(self) -> Metric:
        return EndPointError()

    def score(self, metric: Metric, prediction: Tensor, batch: Batch) -> None:
        metric.update(prediction, batch["flow"], batch["valid"])


def _pairs(clips: Tensor) -> Tensor:
    """Clips [B,N,C,H,W] as their pairs of neighbours, [B*(N-1),2,C,H,W]."""
    return torch.stack([clips[:, :-1], clips[:, 1:]], 2).flatten(0, 1)


class FlowProbe(FlowEstimator):
    default_lr = 6e-3

    def __init__(self, dm: Any, lr: float | None = None) -> None:
        super().__init__(dm, lr)
        self.features = nn.Sequential(
            conv(dm.channels, 12, 2), conv(12, 16, 2), nn.Conv2d(16, 16, 3, 1, 1)
        )
        costs = (2 * _REACH + 1) ** 2
        self.decoder = nn.Sequential(
            nn.Conv2d(costs, 24, 1),
            conv(24, 24),
            conv(24, 24, dilation=2),
            nn.Conv2d(24, 2, 3, 1, 1),
        )

    def forward(self, images: Tensor) -> Tensor:
        images = images.to(self.dtype)
        features = functional.normalize(self.features(images.flatten(0, 1)), dim=1)
        first, second = features.unflatten(0, (-1, 2)).unbind(1)
        height, width = first.shape[-2:]
        second = functional.pad(second, [_REACH] * 4)
        costs = [
            (first * second[..., y : y + height, x : x + width]).sum(1)
            for y, x in itertools.product(range(2 * _REACH + 1), repeat=2)
        ]
        coarse = self.decoder(torch.stack(costs, 1))
        return _STRIDE * functional.interpolate(coarse, images.shape[-2:], mode="bilinear")

    def loss(self, batch: Batch) -> Tensor:
        error = (self.predict(batch) - batch["flow"]).abs().sum(1)
        loss: Tensor = (error * batch["valid"]).sum() / batch["valid"].sum().clamp(min=1)
        return loss
