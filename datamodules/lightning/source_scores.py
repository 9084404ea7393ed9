"""Logs the benchmark's figures as a Trainer validates."""

import inspect
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from densefeed.datamodules.lightning.packages import Callback
from densefeed.datamodules.predictions import predicted_rows
from densefeed.datamodules.scorer import cut_off
from densefeed.datamodules.scoring import Scoreboard
from densefeed.errors import ConfigError, DataError, DataWarning, warn
from densefeed.samples import Batch

PREFIX = "val/source/"


class SourceScores(Callback):
    """Scores predictions against the label files, and logs `val/source/<figure>`.

    The predictions are what `validation_step` returns under the key "prediction", or else what
    `predict_step` gives for the same batch.

    Args:
        strict: Whether it is an error if they cannot be scored. Otherwise it is one warning.
    """

    def __init__(self, *, strict: bool = True) -> None:
        self.strict = strict
        self._board: Scoreboard | None = None
        self._failed = self._returned = False
        self._batch: Batch = {}

    def on_validation_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        if not hasattr(trainer.datamodule, "catalog"):
            raise ConfigError("SourceScores needs a densefeed DataModule: pass datamodule=dm.")
        if not (self._failed or trainer.sanity_checking):
            self._board = Scoreboard(trainer.datamodule.catalog.sources("val"))
            for scores in self._board.scores.values():
                scores.to(pl_module.device)

    def on_validation_batch_start(
        self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        if self._board and not self._failed and isinstance(batch, Mapping):
            # A step may change its batch in place, and `predict_step` needs it as it was.
            self._batch = dict(batch) if self._returned else _copied(batch)

    def on_validation_batch_end(
        self,
        trainer: Any,
        pl_module: Any,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        batch, self._batch = self._batch, {}
        if not self._board or self._failed:
            return
        try:
            self._returned = isinstance(outputs, Mapping) and "prediction" in outputs
            if self._returned:
                predictions = outputs["prediction"]
            else:
                predictions = _predict(trainer, pl_module, batch, batch_idx, dataloader_idx)
            _count(self._board, trainer.datamodule, batch, predictions)
        except Exception as error:  # these figures come on top, and are not worth a run
            if self.strict:
                raise
            self._failed = True
            kind = "" if isinstance(error, ConfigError | DataError) else f"{type(error).__name__}: "
            warn(f"The run has no scores at the source ({PREFIX}...). {kind}{error}")

    def on_validation_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        board, self._board = self._board, None
        if board is None:
            return
        # The ranks must agree on what to pool, though one may have seen only fillers.
        own = [self._failed, *(scores.update_called for scores in board.scores.values())]
        flags = torch.tensor(own, dtype=torch.float32, device=pl_module.device)
        failed, *used = trainer.strategy.reduce(flags, reduce_op="sum").tolist()
        self._failed = bool(failed)
        for ((prefix, _), scores), counted in zip(board.scores.items(), used, strict=True):
            if counted and not failed:
                with warnings.catch_warnings():
                    warnings.filterwarnings("ignore", ".*was called before the ``update``")
                    if (
                        trainer.state.fn == "fit"
                    ):  # a young model finds nothing, and that is no slip
                        warnings.simplefilter("ignore", DataWarning)
                    figures = scores.compute()
                # The ranks' values are equal, so "max" keeps every bit.
                named = {PREFIX + prefix + name: value for name, value in figures.items()}
                pl_module.log_dict(named, sync_dist=True, reduce_fx="max")


def has_predict_step(model: Any) -> bool:
    return getattr(model.predict_step, "__qualname__", "") != "LightningModule.predict_step"


def _copied(batch: Mapping[str, Any]) -> Batch:
    return {key: value.clone() if torch.is_tensor(value) else value for key, value in batch.items()}


def _predict(trainer: Any, model: Any, batch: Batch, *numbers: int) -> Any:
    if not has_predict_step(model):
        raise ConfigError(
            'Return {"prediction": ...} from validation_step, or give the model a predict_step.'
        )
    arguments = (dict(batch), *numbers)[: len(inspect.signature(model.predict_step).parameters)]
    gpus = [model.device] if model.device.type == "cuda" else []
    # Training must draw the same numbers with these scores as without.
    with torch.random.fork_rng(gpus), trainer.precision_plugin.predict_step_context():
        return model.predict_step(*arguments)


def _count(board: Scoreboard, dm: Any, batch: Batch, predictions: Any) -> None:
    rows = predicted_rows(dm.catalog, dm.loaders.cache, batch, predictions)
    places = np.flatnonzero(~batch["is_filler"].cpu().numpy()).tolist()
    for row, (source, files, result) in zip(places, rows, strict=True):
        scorer = next(scorer for scorer in board.scorers[source.name] if scorer.takes(result))
        truth = scorer.truth(files)
        unknown = dm.task == "flow" and np.isnan(result).any()
        if unknown and torch.as_tensor(predictions[row]).isfinite().all():
            raise cut_off(files.record)
        prediction = scorer.from_result(result, files, truth)
        step = int(batch["step"][row]) if source.series else None
        board.count(source, scorer, step, files.record.id, prediction, truth)
