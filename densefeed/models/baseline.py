"""The training, validation and test loop that all baseline models share."""

import numbers
from typing import Any, ClassVar

import torch
from pytorch_lightning import LightningModule
from torch import Tensor, nn
from torchmetrics import Metric

from densefeed.catalog.splits import Split
from densefeed.datamodules import DataModule
from densefeed.errors import ConfigError
from densefeed.samples import Batch


class BaselineModel(LightningModule):
    """A subclass implements `loss`, `predict`, `new_metric` and `score`.

    It logs `metric_name` over all the validation data, and again for each part of a mixture and
    each curtain step. On the test data, the name starts with test/.
    """

    task: ClassVar[str]
    metric_name: ClassVar[str]
    default_lr: ClassVar[float] = 3e-3
    pretrained = False
    """Whether the model is fully trained when it is built, and so needs no checkpoint."""

    def __init__(self, dm: DataModule, lr: float | None = None) -> None:
        super().__init__()
        if dm.task != self.task:
            raise ConfigError(
                f"{type(self).__name__} takes {self.task} batches. Use model=auto, or model=custom."
            )
        if (layout := getattr(dm, "batch_format", None)) not in (None, "densefeed"):
            raise ConfigError(
                f"batch_format is {layout}, but the baseline models take the default one. Set"
                " batch_format=null, or give your own model with model=custom."
            )
        if lr is not None and not (isinstance(lr, numbers.Real) and 0 <= lr < 1e30):
            raise ConfigError(f"model.lr is {lr!r}, but must be a learning rate, such as 0.001.")
        self.lr = self.default_lr if lr is None else lr
        self._val_parts = _parts(dm, "val") if "val" in dm.splits else []
        curtain = getattr(dm, "curtain", None)
        self._steps = range(curtain.lc_horizon + 1 if curtain else 0)
        self.metrics = nn.ModuleList()
        self._has_strong_views = "strong.views" in dm.conventions()

    def loss(self, batch: Batch) -> Tensor:
        raise NotImplementedError

    def predict(self, batch: Batch) -> Any:
        """One prediction for each sample, as `write_predictions` takes them."""
        raise NotImplementedError

    def new_metric(self) -> Metric:
        raise NotImplementedError

    def score(self, metric: Metric, prediction: Any, batch: Batch) -> None:
        """Update `metric` with what `predict` gave for `batch`."""
        raise NotImplementedError

    def setup(self, stage: str) -> None:
        if stage == "fit" and self._has_strong_views:
            raise ConfigError(
                "The baseline models learn from image and label alone, so the strong views would"
                " have no effect. Give your own model with model=custom, or set strong=none."
            )
        self._parts = self._val_parts
        if stage == "test":
            dm = getattr(self.trainer, "datamodule", None)
            self._parts = []
            if isinstance(dm, DataModule):
                dm.catalog.require_scorable("test")
                self._parts = _parts(dm, "test")
        self._groups = ["", *self._parts, *(f"step{step}" for step in self._steps)]
        self.metrics = nn.ModuleList(self.new_metric() for _ in self._groups)

    def training_step(self, batch: Batch) -> Tensor:
        loss = self.loss(batch)
        self.log("train/loss", loss, prog_bar=True)
        return loss

    def validation_step(self, batch: Batch, batch_idx: int, dataloader_idx: int = 0) -> Batch:
        prediction = self.predict(batch)
        metrics: Any = self.metrics  # for all the data, then each part, then each curtain step
        self.score(metrics[0], prediction, batch)
        if self._parts:
            self.score(metrics[1 + dataloader_idx], prediction, batch)
        for step in self._steps:
            skipped = {"is_filler": batch["is_filler"] | (batch["step"] != step)}
            self.score(metrics[1 + len(self._parts) + step], prediction, batch | skipped)
        return {"prediction": prediction}

    def test_step(self, batch: Batch, batch_idx: int, dataloader_idx: int = 0) -> Batch:
        return self.validation_step(batch, batch_idx, dataloader_idx)

    def on_validation_epoch_end(self) -> None:
        self._log_metrics(self.metric_name)

    def on_test_epoch_end(self) -> None:
        self._log_metrics(f"test/{self.metric_name.removeprefix('val/')}")

    def _log_metrics(self, prefix: str) -> None:
        metric: Any
        for part, metric in zip(self._groups, self.metrics, strict=True):
            name = f"{prefix}/{part}".rstrip("/")
            # After `compute` all ranks have the same value, which "max" keeps exactly.
            self.log(name, metric.compute(), prog_bar=not part, sync_dist=True, reduce_fx="max")
            metric.reset()

    def predict_step(self, batch: Batch, batch_idx: int, dataloader_idx: int = 0) -> Any:
        return self.predict(batch)

    def configure_optimizers(self) -> Any:
        optimizer = torch.optim.AdamW(self.parameters(), self.lr, weight_decay=1e-4)
        steps = max(1, int(self.trainer.estimated_stepping_batches))
        warmup = max(1, steps // 10)

        def factor(step: int) -> float:
            """A linear warm-up, and then a linear decay to 2% of the learning rate."""
            rise = (step + 1) / warmup
            decay = max(0.02, 1.1 * (1 - step / steps))
            return min(rise, decay, 1)

        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, factor)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}


def _parts(dm: DataModule, split: Split) -> list[str]:
    """The names of a mixture's parts in `split`. A single dataset has none."""
    names = [source.name for source in dm.catalog.sources(split)]
    return names if len(names) > 1 else []


def conv(inputs: int, outputs: int, stride: int = 1, dilation: int = 1) -> nn.Module:
    """A 3x3 convolution with BatchNorm and ReLU."""
    layer = nn.Conv2d(inputs, outputs, 3, stride, dilation, dilation, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))
