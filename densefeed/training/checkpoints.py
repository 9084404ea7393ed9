"""Saves a training run's checkpoints, and stops the run cleanly on SIGTERM."""

import functools
import importlib.util
import multiprocessing
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytorch_lightning
import torch

from densefeed.datamodules.lightning import private_api
from densefeed.storage.writing import replacing
from densefeed.study import sigterm

STOPPED = 143
"""The exit status of a rank that has saved and stopped."""

FORMAT_VERSION = 1
_KEY = "densefeed_outcome"

# Lightning calls a Checkpoint callback after the model's own hook at the end of an epoch. If both
# Lightning packages are installed, each must recognise ours as one.
if not TYPE_CHECKING and importlib.util.find_spec("lightning"):
    import lightning.pytorch

    class _CheckpointCallback(
        pytorch_lightning.callbacks.Checkpoint, lightning.pytorch.callbacks.Checkpoint
    ):
        pass
else:
    _CheckpointCallback = pytorch_lightning.callbacks.Checkpoint


def outcome_of(checkpoint: dict[str, Any]) -> tuple[dict[str, torch.Tensor], bool]:
    """The metrics that were logged when the checkpoint was saved, and whether training ended."""
    saved = checkpoint.get(_KEY, {})
    if saved.get("format_version") != FORMAT_VERSION:
        return {}, False
    return saved["metrics"], saved["ended"]


class Checkpointer(_CheckpointCallback):
    """Keeps one checkpoint, and saves it atomically at points where a resume is exact.

    These points follow an optimiser step, and never lie within a gradient accumulation. After any
    process gets SIGTERM, all ranks continue to the next such point, save together, and exit.
    """

    def __init__(self, path: Path, every: int | None) -> None:
        self.path = path
        self._every = every
        self._step = 0  # the optimiser's step when the current batch started
        self._accumulating = self._in_validation = self._plateau_stepped = False
        self._due = False  # whether to save at the next exact point
        self._stopping = False  # whether all ranks have agreed to stop
        self._ended = False  # whether the last epoch is over
        self._logged: dict[str, torch.Tensor] = {}
        self._resumed_at: int | None = None  # the loggers' step, until the first batch runs
        self._asked = multiprocessing.get_context("spawn").RawValue("b")  # spawned ranks share it

    def ask_to_stop(self, *_: Any) -> None:
        sigterm.received = self._asked.value = True

    def setup(self, trainer: Any, *_: Any, **__: Any) -> None:
        # Replace Lightning's handler, which exits without saving and starts a broadcast that the
        # other ranks do not expect.
        private_api.set_sigterm_handler(trainer, self.ask_to_stop)
        loop = trainer.fit_loop.epoch_loop
        loop.update_lr_schedulers = functools.partial(self._update_schedulers, loop)
        if trainer.world_size > 1:
            signal.signal(signal.SIGTERM, self.ask_to_stop)

    def _update_schedulers(self, loop: Any, interval: str, update_plateau_schedulers: bool) -> None:
        """Skip Lightning's update of a ReduceLROnPlateau, which our hooks do before they save."""
        if not (update_plateau_schedulers and (interval == "epoch" or self._plateau_stepped)):
            type(loop).update_lr_schedulers(loop, interval, update_plateau_schedulers)

    def on_load_checkpoint(self, trainer: Any, _: Any, checkpoint: dict[str, Any]) -> None:
        self._logged = outcome_of(checkpoint)[0]

    def on_train_start(self, trainer: Any, *_: Any) -> None:
        trainer.callback_metrics.update(self._logged)  # a scheduler may monitor one of them
        self._resumed_at = private_api.logger_step(trainer)

    def on_train_batch_start(self, trainer: Any, *_: Any, **__: Any) -> None:
        self._exit_if_stopping(trainer)  # the previous step has been logged by now
        self._step = trainer.global_step
        self._resumed_at = None
        self._plateau_stepped = False

    def on_train_batch_end(self, trainer: Any, *_: Any, **__: Any) -> None:
        self._accumulating = trainer.global_step == self._step
        if self._accumulating:
            return
        self._due |= bool(self._every and trainer.global_step % self._every == 0)
        # Do not save just before a validation or an epoch's end, since a resume would skip it.
        if not (trainer.is_last_batch or private_api.validates_next(trainer)):
            trainer.fit_loop.epoch_loop.update_lr_schedulers("step", update_plateau_schedulers=True)
            self._plateau_stepped = True
            self._save_if_due(trainer)

    def on_validation_start(self, trainer: Any, *_: Any) -> None:
        progress = trainer.fit_loop.epoch_loop.val_loop.batch_progress.total
        progress.ready = progress.started = progress.processed  # undoes `on_save_checkpoint`

    def on_validation_batch_start(self, trainer: Any, *_: Any, **__: Any) -> None:
        if trainer.state.fn == "fit" and not (trainer.sanity_checking or self._accumulating):
            self._in_validation = True
            self._resumed_at = None
            self._save_if_due(trainer)
            self._in_validation = False
            self._exit_if_stopping(trainer)

    def on_train_epoch_end(self, trainer: Any, *_: Any) -> None:
        if self._resumed_at is not None:
            # Under max_steps, Lightning ends the saved epoch once more, and counts that as a step.
            private_api.set_logger_step(trainer, self._resumed_at)
            return
        loop = trainer.fit_loop.epoch_loop
        if private_api.has_fetched_all_batches(trainer):
            type(loop).update_lr_schedulers(loop, "epoch", update_plateau_schedulers=True)
        stops = trainer.should_stop and private_api.can_stop_early(trainer)
        self._due = True
        self._ended = stops or trainer.current_epoch + 1 == trainer.max_epochs
        self._save_if_due(trainer)

    def on_save_checkpoint(self, trainer: Any, _: Any, checkpoint: dict[str, Any]) -> None:
        # Keep the metrics, because a job that resumes at its last step logs nothing.
        metrics = {name: value.detach().cpu() for name, value in trainer.callback_metrics.items()}
        outcome = {"metrics": metrics, "ended": bool(self._ended)}
        checkpoint[_KEY] = {"format_version": FORMAT_VERSION} | outcome
        if self._in_validation:  # mark the validation as unfinished, so that a resume repeats it
            zero = dict.fromkeys(("ready", "started", "processed", "completed"), 0)
            checkpoint["loops"]["fit_loop"]["epoch_loop.val_loop.batch_progress"] |= {
                "total": zero | {"ready": 1, "started": 1},
                "current": zero,
                "is_last_batch": False,
            }

    def _save_if_due(self, trainer: Any) -> None:
        self._stopping = bool(self._asked.value)
        if trainer.world_size > 1:
            mine = torch.tensor(int(self._stopping), device=trainer.strategy.root_device)
            self._stopping = bool(trainer.strategy.reduce(mine, reduce_op="sum"))
        if self._stopping:
            self.ask_to_stop()
        if self._due or self._stopping:
            self._due = False
            self._save(trainer, self.path)

    def _save(self, trainer: Any, path: Path) -> None:
        if not trainer.is_global_zero:  # every rank takes part, and only the first one writes
            trainer.save_checkpoint(path)
            return
        for logger in trainer.loggers:  # a resumed run does not log earlier steps again
            logger.save()
        with replacing(path) as partial:
            trainer.save_checkpoint(partial)

    def _exit_if_stopping(self, trainer: Any) -> None:
        if self._stopping:
            # Lightning skips this cleanup in spawned ranks.
            for logger in trainer.loggers:
                logger.save()
            trainer.datamodule.teardown("fit")
            trainer.strategy.barrier()  # a launcher ends every rank once one has exited
            sys.exit(STOPPED)
