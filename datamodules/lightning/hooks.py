"""The DataModule's batch-transfer hooks. The model's own hooks still run too."""

from typing import Any

import torch
from pytorch_lightning.utilities import move_data_to_device

from densefeed.datamodules.lightning import private_api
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
        selector = private_api.hook_selector(trainer)
        if getattr(selector, "datamodule", None) is self:
            private_api.set_hook_selector(trainer, _HookSelector(selector))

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
    """Replaces Lightning's selector, which warns that it will skip the model's hooks.

    It also does skip one when `lightning` and `pytorch_lightning` have different versions.
    """

    def __init__(self, original: Any) -> None:
        self._original = original

    def get_instance(self, hook: str) -> Any:
        dm, model = self._original.datamodule, self._original.model
        if hook in vars(dm) or getattr(type(dm), hook) is not getattr(TrainerHooks, hook):
            return self._original.get_instance(hook)
        return model if hook == "on_after_batch_transfer" else dm
