"""The callbacks that score and save predictions under a Trainer."""

import inspect
import math
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from densefeed.catalog.splits import Split
from densefeed.datamodules.lightning.packages import Callback
from densefeed.datamodules.scoring.base import Scorer, cut_off, require_figure
from densefeed.datamodules.scoring.scoreboard import Scoreboard
from densefeed.datamodules.scoring.writing import PredictedRow, predicted_rows
from densefeed.errors import ConfigError, DataError, DataWarning, warn
from densefeed.formats.points import MAX_VALUE
from densefeed.loading.batches import BatchMaker
from densefeed.loading.cache import Cache
from densefeed.loading.order import Key
from densefeed.metrics.logits import UNDECIDED, BinaryPass, is_undecided
from densefeed.samples import Batch

PREFIX = "val/source/"
TEST_PREFIX = "test/source/"


class SourceScores(Callback):
    """Scores predictions against the label files, and logs `val/source/<figure>`.

    Under `trainer.test` it logs `test/source/<figure>`, and refuses a test set without labels. The
    predictions are what `validation_step` or `test_step` returns under the key "prediction", or
    else what `predict_step` gives for the same batch. A model that has diverged gets NaN, and so
    does one whose single channel could be a logit or a probability.

    Args:
        strict: Whether predictions that cannot be scored raise an error, or give one warning.

    Attributes:
        worst: The name of the figure that ranks the samples, and the worst ids with their values,
            from the latest pass.
    """

    def __init__(self, *, strict: bool = True) -> None:
        self.strict = strict
        self.worst: tuple[str, list[tuple[str, float]]] | None = None
        self._board: Scoreboard | None = None
        self._failed = self._diverged = False
        self._returned = False  # whether the model's last step returned its prediction
        self._batch: Batch = {}

    def on_validation_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        if not hasattr(trainer.datamodule, "catalog"):
            raise ConfigError("SourceScores needs a densefeed DataModule: pass datamodule=dm.")
        if not (self._failed or trainer.sanity_checking):
            self._diverged, self.worst, self._binary = False, None, BinaryPass()
            dm, split = trainer.datamodule, _split(trainer)
            dm.catalog.require_scorable(split)
            self._board = Scoreboard(dm.task_object, dm.catalog.sources(split))
            self._board.group_by_scene(dm.catalog, split)
            for scores in self._board.scores.values():
                scores.to(pl_module.device)

    def on_validation_batch_start(
        self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        if self._board and not self._failed and isinstance(batch, Mapping):
            # `validation_step` may change the batch in place, and `predict_step` needs it intact.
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
            predictions = self._binary.as_logits(trainer.datamodule, predictions)
            try:
                _count(self._board, trainer.datamodule, batch, predictions)
            except (ConfigError, DataError):
                if not _has_diverged(predictions):
                    raise
                self._diverged = True
        except Exception as error:  # optional scores must not end a training run
            if self.strict:
                raise
            self._failed = True
            kind = "" if isinstance(error, ConfigError | DataError) else f"{type(error).__name__}: "
            warn(f"The run has no scores at the source ({_prefix(trainer)}...). {kind}{error}")

    def on_validation_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        board, self._board = self._board, None
        if board is None:
            return
        # All ranks must compute the same metrics, even a rank that has seen only fillers.
        called = (scores.update_called for scores in board.scores.values())
        local = [self._failed, self._diverged, *called]
        flags = torch.tensor(local, dtype=torch.float32, device=pl_module.device)
        failed, diverged, *used = trainer.strategy.reduce(flags, reduce_op="sum").tolist()
        self._failed = bool(failed)
        if failed:
            return
        evidence = self._binary.evidence.to(pl_module.device, torch.float32)
        undecided = is_undecided(trainer.strategy.reduce(evidence, reduce_op="sum"))
        figures: dict[str, float] = {}
        for ((prefix, _), scores), counted in zip(board.scores.items(), used, strict=True):
            if counted or diverged:
                with warnings.catch_warnings():
                    warnings.filterwarnings("ignore", ".*was called before the ``update``")
                    # A model that is still training may not detect anything yet.
                    if diverged or _is_still_training(trainer):
                        warnings.simplefilter("ignore", DataWarning)
                    figures |= {prefix + name: value for name, value in scores.compute().items()}
                if not (diverged or self.worst) and any(n in figures for n in board.headlines):
                    self.worst = scores.sample_figure, scores.worst()
        if diverged:
            warn(
                "Some predictions are NaN or far out of range, so the scores at the source are NaN."
            )
            figures = dict.fromkeys(figures, math.nan)
        elif undecided:
            warn(f"The scores at the source are NaN. {UNDECIDED}")
            figures, self.worst = dict.fromkeys(figures, math.nan), None
        headline = next((name for name in board.headlines if name in figures), None)
        if trainer.testing and headline and not (diverged or undecided):
            require_figure(headline, figures[headline])
        for name, value in figures.items():
            # All ranks have the same value, which "max" keeps exactly and a mean would round.
            shown = name == headline
            name = _prefix(trainer) + name
            pl_module.log(name, value, prog_bar=shown, sync_dist=True, reduce_fx="max")

    def on_test_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        self._failed = self._returned = False  # `test_step` may differ from `validation_step`
        self.on_validation_epoch_start(trainer, pl_module)

    def on_test_end(self, trainer: Any, pl_module: Any) -> None:
        self._failed = self._returned = False

    on_test_batch_start = on_validation_batch_start
    on_test_batch_end = on_validation_batch_end
    on_test_epoch_end = on_validation_epoch_end


def _split(trainer: Any) -> Split:
    return "test" if trainer.testing else "val"


def _prefix(trainer: Any) -> str:
    return TEST_PREFIX if trainer.testing else PREFIX


def _is_still_training(trainer: Any) -> bool:
    last = trainer.should_stop or trainer.current_epoch + 1 == trainer.max_epochs
    return bool(trainer.state.fn == "fit" and not last)


def refuse_cropped(dm: Any, split: Split = "val") -> None:
    """Score a blank prediction for each of the split's datasets, so that a bad crop stops early."""
    dm.catalog.require_scorable(split)
    sources = dm.catalog.sources(split)
    for number, source in enumerate(sources):
        for scorer in dm.task_object.scorers(source.pipeline):
            if (pixel := scorer.blank_pixel()) is None:
                continue
            batch = BatchMaker(sources, Cache()).alone(Key(number, 0, 0))[1]
            blank = pixel[..., None, None].tile(batch["padding"].shape[-2:])
            files = source.files(source.index[0], Cache())
            result = source.pipeline.to_source(blank, batch, 0, files)
            _paired(scorer, PredictedRow(source, files, result, blank, batch, 0))


def has_predict_step(model: Any) -> bool:
    return getattr(model.predict_step, "__qualname__", "") != "LightningModule.predict_step"


def _copied(batch: Mapping[str, Any]) -> Batch:
    return {key: value.clone() if torch.is_tensor(value) else value for key, value in batch.items()}


def _predict(trainer: Any, model: Any, batch: Batch, *numbers: int) -> Any:
    if not has_predict_step(model):
        raise ConfigError(
            f'Return {{"prediction": ...}} from {"test" if trainer.testing else "validation"}_step,'
            " or give the model a predict_step."
        )
    arguments = (dict(batch), *numbers)[: len(inspect.signature(model.predict_step).parameters)]
    gpus = [model.device] if model.device.type == "cuda" else []
    # Scoring must not change the random numbers that training draws.
    with torch.random.fork_rng(gpus), trainer.precision_plugin.predict_step_context():
        return model.predict_step(*arguments)


def _count(board: Scoreboard, dm: Any, batch: Batch, predictions: Any) -> None:
    for row in predicted_rows(dm.catalog, dm.loaders.cache, batch, predictions):
        source = row.source
        scorer = next(scorer for scorer in board.scorers[source.name] if scorer.takes(row.result))
        step = int(batch["step"][row.row]) if source.rollout else None
        prediction, truth = _paired(scorer, row)
        board.count(source, scorer, step, row.files.record.id, prediction, truth)


def _paired(scorer: Scorer, row: PredictedRow) -> tuple[Any, dict[str, Any]]:
    """The prediction and the truth as `update` takes them."""
    # `to_source` gives NaN for the pixels that the batch does not show.
    has_gaps = isinstance(row.result, np.ndarray) and np.isnan(row.result).any()
    if has_gaps and torch.as_tensor(row.given).isfinite().all():
        raise cut_off(row.files.record)
    truth = scorer.truth(row.files)
    return scorer.from_result(row.result, row.files, truth), truth


def _has_diverged(predictions: Any) -> bool:
    """Whether the predictions hold NaN, or a box that is too large to be written."""
    if isinstance(predictions, Mapping):
        # A NaN velocity only means that it is unknown.
        values = (value for key, value in predictions.items() if key != "velocities")
        arrays = (torch.as_tensor(v) for v in values if isinstance(v, torch.Tensor | np.ndarray))
        return any(not (array.double().abs() <= MAX_VALUE).all() for array in arrays)
    if isinstance(predictions, list | tuple):
        return any(map(_has_diverged, predictions))
    is_array = isinstance(predictions, torch.Tensor | np.ndarray)
    return is_array and bool(torch.as_tensor(predictions).isnan().any())


class PredictionWriter(Callback):
    """Passes what `predict_step` returns to the DataModule's `write_predictions`."""

    def __init__(self, folder: str | Path | None = None, *, submission: bool = False) -> None:
        self.folder, self.submission = folder, submission

    def on_predict_start(self, trainer: Any, pl_module: Any) -> None:
        self._binary = BinaryPass()
        # Under torchrun the ranks' folder names may hold different times, so all use rank 0's.
        local = self.folder or getattr(trainer.datamodule, "prediction_dir", None)
        if (first := trainer.strategy.broadcast(local)) != local:
            self.folder = first

    def on_predict_batch_end(
        self,
        trainer: Any,
        pl_module: Any,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        if not hasattr(trainer.datamodule, "write_predictions"):
            raise ConfigError(
                "PredictionWriter needs a densefeed DataModule: call"
                " trainer.predict(model, datamodule=dm)."
            )
        outputs = self._binary.as_logits(trainer.datamodule, outputs)
        if is_undecided(self._binary.evidence):  # the outputs could be logits or probabilities
            raise ConfigError(UNDECIDED)
        trainer.datamodule.write_predictions(
            batch, outputs, self.folder, submission=self.submission
        )

    def on_predict_end(self, trainer: Any, pl_module: Any) -> None:
        trainer.strategy.barrier()  # each rank has then written its own samples
        if trainer.is_global_zero and hasattr(trainer.datamodule, "join_predictions"):
            trainer.datamodule.join_predictions()
