"""Keeps the checkpoint with the best validation score, beside the last one."""

import math
import shutil
from pathlib import Path
from typing import Any

from densefeed.datamodules.lightning.packages import lightning_package
from densefeed.errors import ConfigError, warn
from densefeed.storage.writing import replacing
from densefeed.study.folder import BEST_CHECKPOINT
from densefeed.study.job import Job
from densefeed.study.metric import DIRECTIONS, direction_by_name
from densefeed.training.checkpoints import Checkpointer
from densefeed.training.results import default_metric, direction
from densefeed.training.weights import read_checkpoint

Best = dict[str, Any]
"""The `metric`, `better`, `value`, `epoch` and `step` of a run's best validation so far."""

CONTINUED_BEST = "continued-best.ckpt"
"""The name of a continuation's best checkpoint, until it replaces the finished run's."""

FORMAT_VERSION = 1
_KEY = "densefeed_best"


def best_saved_as(path: Path) -> Best:
    """The validation whose weights are in `path`, or an empty dict unless it was a best one."""
    checkpoint = read_checkpoint(path) if path.is_file() else {}
    best = _recorded(checkpoint)
    return best if best.get("step") == checkpoint.get("global_step") else {}


def _recorded(checkpoint: dict[str, Any]) -> Best:
    """The best validation so far when the checkpoint was saved, or an empty dict."""
    stored = checkpoint.get(_KEY, {})
    return stored["best"] if stored.get("format_version") == FORMAT_VERSION else {}


def carry_over_best(resumed: Path | None, path: Path, *, same_job: bool) -> None:
    """Make `path` the best checkpoint that the run had before `resumed`, or else remove it."""
    earlier = _recorded(read_checkpoint(resumed)) if resumed else {}
    here = best_saved_as(path)
    # A killed job may have saved a best checkpoint after its last one.
    if here and (here == earlier or (same_job and here["step"] > earlier.get("step", 0))):
        return
    if resumed and earlier:
        for source in (resumed, *map(resumed.with_name, (BEST_CHECKPOINT.name, CONTINUED_BEST))):
            if best_saved_as(source) == earlier:
                with replacing(path) as partial:
                    shutil.copyfile(source, partial)
                return
        warn(
            f"The best checkpoint before {resumed}, from step {earlier['step']}, is not beside it."
            " The best one is chosen from the remaining validations."
        )
    if here:
        path.unlink()


class BestCheckpointer(Checkpointer):
    """Also saves to `best_path` after each validation that improves on the file that is there.

    Unless `always` is true, it does so only under a callback that monitors a metric, such as
    EarlyStopping, or if the run has a best checkpoint already.
    """

    def __init__(
        self, path: Path, every: int | None, best_path: Path, job: Job, *, always: bool
    ) -> None:
        super().__init__(path, every)
        self._best_path = best_path
        self._always = always
        self._metric, self._better = job.config["metric"], job.config["better"]
        self._best: Best = {}
        self._monitors: list[Any] = []
        self._is_candidate = False  # whether a validation has yet to be compared with the best

    def on_fit_start(self, trainer: Any, model: Any) -> None:
        # The model's own callbacks have been added by now.
        kinds = lightning_package(model).callbacks
        self._monitors = [
            callback
            for callback in trainer.callbacks
            if isinstance(callback, kinds.EarlyStopping | kinds.ModelCheckpoint)
            if callback.monitor
        ]
        best = best_saved_as(self._best_path) if trainer.is_global_zero else None
        self._best = trainer.strategy.broadcast(best)

    def on_validation_end(self, trainer: Any, *_: Any) -> None:
        if trainer.sanity_checking or trainer.state.fn != "fit":
            return
        self._is_candidate = bool(self._always or self._monitors or self._best)
        if not trainer.is_last_batch:  # otherwise the epoch's end is a better point to resume from
            self._save_if_best(trainer)

    def on_save_checkpoint(self, trainer: Any, model: Any, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(trainer, model, checkpoint)
        if self._best:
            checkpoint[_KEY] = {"format_version": FORMAT_VERSION, "best": self._best}

    def _save_if_due(self, trainer: Any) -> None:
        self._save_if_best(trainer)
        super()._save_if_due(trainer)

    def _save_if_best(self, trainer: Any) -> None:
        if not self._is_candidate:
            return
        self._is_candidate = False
        name, better = self._criterion(trainer)
        # Ranks may log different values, and must all decide in the same way.
        value = trainer.strategy.broadcast(float(trainer.callback_metrics.get(name, math.nan)))
        if not math.isfinite(value):
            return
        if (self._best.get("metric"), self._best.get("better")) == (name, better):
            record = self._best["value"]
            improved = value > record if better == "higher" else value < record
            if not improved:
                return
        elif self._best:
            warn(
                f"The best checkpoint so far has the {self._best['better']} {self._best['metric']}."
                f" The one with the {better} {name} is chosen from the remaining validations."
            )
        self._best = {
            "metric": name,
            "better": better,
            "value": value,
            "epoch": trainer.current_epoch,
            "step": trainer.global_step,
        }
        self._save(trainer, self._best_path)

    def _criterion(self, trainer: Any) -> tuple[str, str]:
        """The name of the metric that chooses the best checkpoint, and its direction."""
        monitored = {}
        for callback in self._monitors:
            monitored[callback.monitor] = "higher" if callback.mode == "max" else "lower"
            if self._writes_our_file(callback):  # then both must choose the same checkpoint
                return callback.monitor, monitored[callback.monitor]
        model = trainer.lightning_module
        name = self._metric or default_metric(trainer.datamodule, model, trainer.callback_metrics)
        if name and name in trainer.callback_metrics:
            given = self._better.get(name) if isinstance(self._better, dict) else self._better
            better = given or monitored.get(name) or direction(name, model)
            if (better := better or direction_by_name(name)) in DIRECTIONS:
                return name, better
        if monitored:
            return next(iter(monitored.items()))
        if name in trainer.callback_metrics:
            raise ConfigError(
                f"command.keep=best needs to know whether a higher or a lower {name} is better. Set"
                " better=higher or better=lower."
            )
        raise ConfigError(
            "command.keep=best needs a metric that each validation logs. Set metric to one of"
            f" these: {', '.join(trainer.callback_metrics) or 'the model logs none'}."
        )

    def _writes_our_file(self, callback: Any) -> bool:
        folder, name = getattr(callback, "dirpath", None), getattr(callback, "filename", None)
        return bool(folder) and Path(f"{folder}/{name}.ckpt").resolve() == self._best_path.resolve()
