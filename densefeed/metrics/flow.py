"""Flow metrics. `update` takes the prediction and the truth as [B,2,H,W], and `valid` [B,H,W]."""

from typing import Any, TypeVar

import torch
from torch import Tensor
from torchmetrics import Metric

from densefeed.errors import ConfigError
from densefeed.metrics.grids import enlarged_flow
from densefeed.samples import Array

# Sums are whole numbers of this unit, so that they do not depend on how samples are sharded.
_UNIT = 2.0**-16
_LARGEST_ERROR = 1e5

_Pixels = TypeVar("_Pixels", Tensor, Array)


def is_outlier(error: _Pixels, length: _Pixels) -> _Pixels:
    """KITTI 2015's rule, for the lengths of the error and of the true vector."""
    return (error > 3) & (error > 0.05 * length)


class _PixelMean(Metric):
    """The mean of a function of the error over all known pixels; NaN if a prediction there is."""

    full_state_update = False
    higher_is_better: bool | None = False
    total: Tensor
    count: Tensor
    broken: Tensor

    def __init__(self, **metric_options: Any) -> None:
        super().__init__(**metric_options)
        for name in ("total", "count", "broken"):
            self.add_state(name, torch.tensor(0), dist_reduce_fx="sum")

    def _value(self, error: Tensor, length: Tensor) -> Tensor:
        raise NotImplementedError

    def _terms(self, values: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
        return (values / _UNIT).round().long().sum(), valid.sum()

    def update(self, prediction: Tensor, flow: Tensor, valid: Tensor) -> None:
        prediction = enlarged_flow(prediction, flow.shape[2:])
        if valid.ndim != 3 or not prediction.shape == flow.shape == (
            len(valid),
            2,
            *valid.shape[1:],
        ):
            raise ConfigError(
                f"The prediction is {list(prediction.shape)}, the flow {list(flow.shape)} and valid"
                f" {list(valid.shape)}, but they must be [B,2,H,W], [B,2,H,W] and [B,H,W]."
            )
        valid, flow = valid.bool(), flow.float()
        error = torch.hypot(*(prediction.detach().float() - flow).unbind(1))
        values = self._value(error.clamp(max=_LARGEST_ERROR), torch.hypot(*flow.unbind(1)))
        total, count = self._terms(torch.where(valid & error.isfinite(), values.float(), 0), valid)
        self.total += total
        self.count += count
        self.broken += (valid & ~error.isfinite()).sum()

    def compute(self) -> Tensor:
        return torch.where(self.broken > 0, torch.nan, self.total / self.count * _UNIT)


class EndPointError(_PixelMean):
    """EPE in pixels. `per_image` averages each image's mean, as RAFT does on KITTI."""

    def __init__(self, per_image: bool = False, **metric_options: Any) -> None:
        super().__init__(**metric_options)
        self.per_image = per_image

    def _value(self, error: Tensor, length: Tensor) -> Tensor:
        return error

    def _terms(self, values: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
        if not self.per_image:
            return super()._terms(values, valid)
        known = valid.sum((1, 2))
        return super()._terms(values.sum((1, 2)) / known.clamp(min=1), known > 0)


class FlAll(_PixelMean):
    """KITTI 2015's percentage of pixels that are off by over 3 pixels and over 5%."""

    def _value(self, error: Tensor, length: Tensor) -> Tensor:
        return 100 * is_outlier(error, length)


class OnePixelOutliers(_PixelMean):
    """1px as Spring means it: the percentage of pixels that are off by over one pixel."""

    def _value(self, error: Tensor, length: Tensor) -> Tensor:
        return 100 * (error > 1)


class OnePixelAccuracy(_PixelMean):
    """1px as RAFT and torchvision mean it: the share of pixels that are off by under one."""

    higher_is_better: bool | None = True

    def _value(self, error: Tensor, length: Tensor) -> Tensor:
        return error < 1
