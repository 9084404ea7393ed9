"""A DataModule's share of a Trainer's hooks. The model's own batch-transfer hooks still run."""

from typing import Any

import torch
from pytorch_lightning.utilities import move_data_to_device

from densefeed.datamodules.lightning.packages import LightningDataModule
from densefeed.datamodules.lightning.transfer import input_dtype
from densefeed.samples import Batch


class TrainerHooks(LightningDataModule):
    def finish_batch(self, batch: Batch, dtype: torch.dtype) -> Batch:
        """Finish a batch that has reached its device; a second call must change nothing.

        `dtype` is the float type for the model's inputs. Labels keep their own.
        """
        return batch

    def to_device(self, batch: Batch, device: torch.device | str) -> Batch:
        """Move a batch and normalise its images. A Trainer does this by itself."""
        return self.finish_batch(move_data_to_device(batch, torch.device(device)), torch.float32)

    @property
    def trainer(self) -> Any:
        return vars(self).get("_trainer")

    @trainer.setter
    def trainer(self, trainer: Any) -> None:
        self._trainer = trainer
        connector: Any = getattr(trainer, "_data_connector", None)
        selector = getattr(connector, "_datahook_selector", None)
        if getattr(selector, "datamodule", None) is self:
            connector._datahook_selector = _HookSelector(selector)

    def on_before_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        model = getattr(self.trainer, "lightning_module", None)
        return batch if model is None else model.on_before_batch_transfer(batch, dataloader_idx)

    def transfer_batch_to_device(
        self, batch: Any, device: torch.device, dataloader_idx: int
    ) -> Any:
        if self.trainer is None:
            return self.to_device(batch, device)
        model, dtype = self.trainer.lightning_module, input_dtype(self.trainer.precision_plugin)
        moved = model.transfer_batch_to_device(batch, device, dataloader_idx)
        return self.finish_batch(moved, dtype) if isinstance(moved, dict) else moved

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_trainer": None}  # a Trainer attaches itself again in each process


class _HookSelector:
    """Stands in for Lightning's, which warns that the model's hooks are passed over, and which
    does pass one over where the two packages' versions differ."""

    def __init__(self, lightnings: Any) -> None:
        self._lightnings = lightnings

    def get_instance(self, hook: str) -> Any:
        dm, model = self._lightnings.datamodule, self._lightnings.model
        if hook in vars(dm) or getattr(type(dm), hook) is not getattr(TrainerHooks, hook):
            return self._lightnings.get_instance(hook)
        return model if hook == "on_after_batch_transfer" else dm
