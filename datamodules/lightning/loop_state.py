"""Finds the Trainer that is iterating a loader, on the call stack. Lightning has no API for it."""

import inspect
from dataclasses import dataclass
from typing import Any

import torch

from densefeed.datamodules.lightning import private_api, transfer
from densefeed.errors import ConfigError
from densefeed.loading.loaders import TrainingLoader
from densefeed.loading.loop_state import Finish, LoopState, Ranks
from densefeed.loading.process_group import require_equal_settings
from densefeed.samples import Batch

_PACKAGES = ("pytorch_lightning", "lightning.pytorch")
_FETCHERS = {f"{package}.loops.fetchers" for package in _PACKAGES}
_TRAINERS = {f"{package}.trainer.trainer" for package in _PACKAGES}


def current_loop_state(attached: Any) -> LoopState:
    """The state of the calling Trainer, or else of the `attached` one, or else of a plain loop."""
    frame, fetching = inspect.currentframe(), False
    while frame := frame and frame.f_back:
        module = frame.f_globals.get("__name__")
        fetching |= module in _FETCHERS
        if module in _TRAINERS and hasattr(trainer := frame.f_locals.get("self"), "fit_loop"):
            return _state_of(trainer, fetching, peeking=not fetching)
    return LoopState() if attached is None else _state_of(attached, False, peeking=False)


def _state_of(trainer: Any, fetching: bool, peeking: bool) -> LoopState:
    running = trainer.state.status == "running"
    batches = trainer.fit_loop.epoch_loop.batch_progress
    # After a resume, this is the number of training batches done so far. Otherwise it is false.
    resumed = fetching and trainer.training and trainer.ckpt_path and batches.total.processed
    rebuilds = trainer.reload_dataloaders_every_n_epochs and not batches.current.ready
    kinds = {cls.__name__ for callback in trainer.callbacks for cls in type(callback).__mro__}
    return TrainerState(
        trainer=trainer,
        fetching=fetching,
        peeking=peeking,
        running=running,
        trains=not running or trainer.state.fn == "fit",
        overfits=running and bool(trainer.overfit_batches),
        tunes_batch_size="BatchSizeFinder" in kinds,
        epoch_ended=trainer.is_last_batch,
        # Lightning does this after resuming at an epoch's end, with `max_steps` and no validation.
        overruns=bool(resumed and 0 < trainer.num_training_batches <= batches.current.ready),
        rebuilds_at=trainer.current_epoch if rebuilds else 0,
        resumed_at=(resumed, trainer.num_training_batches) if resumed else None,
    )


@dataclass(frozen=True)
class TrainerState(LoopState):
    def ranks(self) -> Ranks:
        return Ranks(self.trainer.global_rank, self.trainer.world_size, self.trainer.num_devices)

    def cuda_device(self) -> int | None:
        device = self.trainer.strategy.root_device
        return (device.index or 0) if device.type == "cuda" else None

    def restore_loaders(self) -> None:
        # Lightning hands a checkpoint's states to the loaders only if it builds them after it has
        # restored its loops, and `estimated_stepping_batches` builds them before.
        every = private_api.training_loaders(self.trainer)
        if not (self.running and self.trains) or every is None:
            return
        ours = [loader for loader in every if isinstance(loader, TrainingLoader)]
        if len({id(loader.dataset.tracker) for loader in ours}) < len(ours):
            raise ConfigError(
                "Two of the training loaders come from the same DataModule, which has one position"
                " in its data. Make the second from a DataModule of its own, with another seed."
            )
        states = private_api.take_loader_states(self.trainer)
        stateful = [loader for loader in every if hasattr(loader, "load_state_dict")]
        if self.trainer.ckpt_path and len(states) == len(stateful):
            for loader, state in zip(stateful, states, strict=True):
                if loader in ours:
                    loader.load_state_dict(state)

    def gather(self, numbers: list[int]) -> list[list[int]]:
        mine = torch.tensor(numbers, device=self.trainer.strategy.root_device)
        gathered: list[list[int]] = self.trainer.strategy.all_gather(mine).tolist()
        return gathered

    def require_equal_ranks(self, settings: str) -> None:
        if self.running and self.trainer.world_size > 1:
            require_equal_settings(settings, self.gather)

    def hand_over(self, batch: Batch, finish: Finish) -> None:
        if self.running:
            transfer.watch(self.trainer)
            transfer.mark(batch, finish)
