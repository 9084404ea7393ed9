"""Saves pictures of a model's predictions for the report: fixed samples, and the worst ones."""

import inspect
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch

from densefeed.datamodules.scoring.callbacks import PREFIX, SourceScores, has_predict_step
from densefeed.errors import warn
from densefeed.loading.batches import BatchMaker
from densefeed.loading.cache import Cache
from densefeed.loading.order import Key
from densefeed.pictures.bands import as_rgb
from densefeed.pictures.examples import Example, compose_examples
from densefeed.pictures.preview import spread
from densefeed.storage.writing import replacing, write_bytes
from densefeed.study.folder import read_versioned
from densefeed.study.job import Job
from densefeed.study.report.runs import PICTURES

_RANKINGS, _FORMAT_VERSION = "worst.json", 1
_COUNT = 4
_UNSHARDED_STRATEGIES = ("SingleDeviceStrategy", "DDPStrategy")


class RankingScores(SourceScores):
    """Also writes the worst samples of each validation to the run folder, by optimiser step.

    They go to a file so that they reach the main process from spawned ranks, and survive a resume.
    """

    def __init__(self, folder: Path, *, strict: bool = True) -> None:
        super().__init__(strict=strict)
        self._folder = folder

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        if trainer.sanity_checking or not trainer.is_global_zero:
            return
        figure, ranked = self.worst or ("", [])
        rankings = [r for r in _read_rankings(self._folder) if r["step"] < trainer.global_step]
        rankings.append({"step": trainer.global_step, "figure": figure, "samples": ranked[:_COUNT]})
        stored = {"format_version": _FORMAT_VERSION, "rankings": rankings}
        write_bytes(self._folder / _RANKINGS, json.dumps(stored).encode())


def _read_rankings(folder: Path) -> list[dict[str, Any]]:
    return list(read_versioned(folder / _RANKINGS, _FORMAT_VERSION).get("rankings", ()))


def save_examples(job: Job, model: Any, trainer: Any) -> None:
    """Call this after the last checkpoint is written, so that it cannot affect a resumed run."""
    for name in PICTURES.values():
        (job.folder / name).unlink(missing_ok=True)
    unsharded = type(trainer.strategy).__name__ in _UNSHARDED_STRATEGIES
    if not (has_predict_step(model) and unsharded and "val" in job.dm.splits):
        return
    try:
        _save(job, model, trainer, "examples", spread(job.dm, "val", _COUNT))
        ranking = _reported_ranking(job)
        sources = job.dm.loaders.sources("val")
        has_clips = any(source.members for source in sources)  # the ranking is of single pairs
        if not has_clips and (worst := dict(ranking.get("samples", ()))):
            places = {
                source.label(name): (number, row)
                for number, source in enumerate(sources)
                for row, name in enumerate(source.index.ids())
            }
            _save(job, model, trainer, "worst_examples", [places[name] for name in worst])
            figures = {"figure": ranking["figure"], "values": list(worst.values())}
            job.summary["worst_examples"] |= figures
    except Exception as error:  # a failed picture must not fail a finished run
        warn(f"The report will show no predictions of this run. {type(error).__name__}: {error}")


def _reported_ranking(job: Job) -> dict[str, Any]:
    """The worst samples of the best validation if the job keeps the best, or else of the last."""
    if not any(name.startswith(PREFIX) for name in job.summary["metrics"]):
        return {}  # this run has no source scores, so any rankings are from an earlier run
    rankings = _read_rankings(job.folder)
    if best := job.summary.get("best"):
        rankings = [ranking for ranking in rankings if ranking["step"] == best["step"]]
    return rankings[-1] if rankings else {}


def _save(job: Job, model: Any, trainer: Any, key: str, samples: list[tuple[int, int]]) -> None:
    with torch.no_grad(), trainer.precision_plugin.predict_step_context():
        examples = _predict(job.dm, model, trainer.strategy.root_device, samples)
    with replacing(job.folder / PICTURES[key]) as path:
        compose_examples(list(examples.values())).save(path, "PNG", compress_level=2)
    job.summary[key] = {
        "ids": list(examples),
        "legend": {name: c for each in examples.values() for name, c in each.legend.items()},
        "note": next(iter(examples.values())).note,
    }


def _predict(
    dm: Any, model: Any, device: torch.device, samples: Iterable[tuple[int, int]]
) -> dict[str, Example]:
    """The pictures by id. `samples` holds pairs of a source's index and a record's index."""
    sources = dm.loaders.sources("val")
    examples = {}
    maker = BatchMaker(sources, Cache(), model=lambda: model)
    parameters = inspect.signature(model.predict_step).parameters
    model.to(device).eval()
    try:
        for number, row in samples:
            source = sources[number]
            key = Key(number, row, row, step=source.rollout.length - 1 if source.rollout else 0)
            batch = maker.alone(key)[1]
            # A model may change its batch in place, and the picture needs it as it was.
            given = {k: v.clone() if torch.is_tensor(v) else v for k, v in batch.items()}
            given = dm.transfer_batch_to_device(dm.format_batch(given), device, number)
            given = model.on_after_batch_transfer(given, number)
            arguments = (given, 0, number)  # predict_step need not take the two indexes
            prediction = model.predict_step(*arguments[: len(parameters)])
            if prediction is None or isinstance(prediction, dict) or len(prediction) != 1:
                raise ValueError("predict_step must return one prediction for each sample.")
            sample = source.read(source.index[row], Cache())
            examples[batch["id"][0]] = dm.task_object.draw_prediction(
                dm, *as_rgb(dm, sample, batch), prediction[0]
            )
    finally:
        model.cpu()
    return examples
