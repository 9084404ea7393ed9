"""What it takes for one class to serve the Trainers of both Lightning packages."""

import importlib.util
import os
import types
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pytorch_lightning
import torch
from pytorch_lightning.utilities import move_data_to_device

from densefeed.samples import Batch

# The packages are separate copies, and each Trainer accepts only its own classes.
if not TYPE_CHECKING and importlib.util.find_spec("lightning"):
    import lightning.pytorch

    class _DataModule(pytorch_lightning.LightningDataModule, lightning.pytorch.LightningDataModule):
        pass

    class Callback(pytorch_lightning.Callback, lightning.pytorch.Callback):
        pass
else:
    _DataModule = pytorch_lightning.LightningDataModule
    Callback = pytorch_lightning.Callback


def lightning_package(instance: object) -> Any:
    """`lightning.pytorch` or `pytorch_lightning`: the one that a Trainer or a model comes from."""
    unified = any(cls.__module__.startswith("lightning.") for cls in type(instance).__mro__)
    return importlib.import_module("lightning.pytorch") if unified else pytorch_lightning


@dataclass(frozen=True)
class Ranks:
    rank: int
    world_size: int
    on_this_node: int


class _Sealed:
    """Hides a batch from a precision plugin, which would round flow and boxes to 16 bits."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch


class TrainerHooks(_DataModule):
    """Ranks, devices and the batch-transfer hooks. The model's own hooks still run."""

    def _on_device(self, batch: Batch, dtype: torch.dtype) -> Batch:
        """Finish a batch that has reached its device; a second call must change nothing.

        `dtype` is the float type for the model's inputs. Labels keep their own.
        """
        return batch

    def _formatted(self, batch: Batch) -> Batch:
        """A batch in the convention that the user asked for, as a loader hands it over."""
        return batch

    def to_device(self, batch: Batch, device: torch.device | str) -> Batch:
        """Move a batch and normalise its images. A Trainer does this by itself."""
        return self._on_device(move_data_to_device(batch, torch.device(device)), torch.float32)

    @property
    def trainer(self) -> Any:
        return vars(self).get("_trainer")

    @trainer.setter
    def trainer(self, trainer: Any) -> None:
        self._trainer = trainer
        # A Trainer skips the model's hook unless ours is its own package's stub, code for code.
        name = "on_after_batch_transfer"
        stub = getattr(pytorch_lightning.LightningDataModule, name)
        if trainer is not None and getattr(type(self), name) is stub:
            theirs = getattr(lightning_package(trainer).LightningDataModule, name)
            setattr(self, name, types.MethodType(theirs, self))

    def on_before_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        batch = batch.batch if isinstance(batch, _Sealed) else batch
        if self.trainer is None:
            return batch
        return self.trainer.lightning_module.on_before_batch_transfer(batch, dataloader_idx)

    def transfer_batch_to_device(
        self, batch: Any, device: torch.device, dataloader_idx: int
    ) -> Any:
        if self.trainer is None:
            return self.to_device(batch, device)
        moved = self.trainer.lightning_module.transfer_batch_to_device(
            batch, device, dataloader_idx
        )
        return self._on_device(moved, self._input_dtype()) if isinstance(moved, dict) else moved

    def _input_dtype(self) -> torch.dtype:
        dtype: torch.dtype = self.trainer.precision_plugin.convert_input(torch.empty(0)).dtype
        return dtype

    def _running(self) -> bool:
        return self.trainer is not None and self.trainer.state.status == "running"

    def _deliver(self, batch: Batch) -> Any:
        batch = self._formatted(batch)
        fetching = self._running() and self.trainer.state.stage is not None
        return _Sealed(batch) if fetching and self._input_dtype() != torch.float32 else batch

    def _ranks(self) -> Ranks:
        if self.trainer is not None:
            trainer = self.trainer
            return Ranks(trainer.global_rank, trainer.world_size, trainer.num_devices)
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            rank, world_size = torch.distributed.get_rank(), torch.distributed.get_world_size()
        elif "TORCHELASTIC_RUN_ID" in os.environ:  # torchrun, before the process group is up
            rank, world_size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        else:
            rank, world_size = 0, 1
        local = os.environ.get("LOCAL_WORLD_SIZE", torch.cuda.device_count() or world_size)
        return Ranks(rank, world_size, min(int(local), world_size))

    def _cuda_device(self) -> int | None:
        """The CUDA device that batches are bound for, if any."""
        if self.trainer is not None:
            device = self.trainer.strategy.root_device
            return (device.index or 0) if device.type == "cuda" else None
        return torch.cuda.current_device() if torch.cuda.is_initialized() else None

    def __getstate__(self) -> dict[str, Any]:
        state = dict(vars(self))
        state.pop("on_after_batch_transfer", None)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.trainer = self.trainer
