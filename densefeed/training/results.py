"""Adds the results of `fit` and `validate` to a job's summary: scores, versions and examples."""

import inspect
import platform
import re
import shlex
from collections.abc import Collection, Sequence
from importlib import metadata
from typing import Any

import numpy as np
import torch
from hydra.core.hydra_config import HydraConfig

from densefeed.config.compose import ROOT_CONFIG
from densefeed.datamodules import DataModule
from densefeed.datamodules.scoring.callbacks import (
    PREFIX,
    SourceScores,
    has_predict_step,
    refuse_cropped,
)
from densefeed.datamodules.scoring.scoreboard import Scoreboard
from densefeed.errors import ConfigError, counted, suggest, warn
from densefeed.loading.batches import BatchMaker
from densefeed.loading.cache import Cache
from densefeed.loading.order import Key
from densefeed.models.baseline import BaselineModel
from densefeed.pictures.examples import Example, compose_examples
from densefeed.storage.writing import replacing
from densefeed.study.attempt import is_first_rank
from densefeed.study.folder import SUMMARY
from densefeed.study.job import Job
from densefeed.study.metric import DEFAULT_METRIC, direction_by_name
from densefeed.study.report.runs import EXAMPLES
from densefeed.terminal import say, show_table

_SHOWN = re.compile(
    r"(^|/)(miou|epe|epe_per_image|fl_all|nds|map|aph?_3d(_[\d-]+m\+?)?|ap_r40/3d/\w+/moderate)$"
)
_PACKAGES = (
    *("densefeed", "torch", "pytorch-lightning", "lightning", "torchmetrics", "numpy", "numba"),
    *("opencv-python-headless", "pillow", "torchvision", "segmentation-models-pytorch"),
)
_EXAMPLE_COUNT = 4
_UNSHARDED_STRATEGIES = ("SingleDeviceStrategy", "DDPStrategy")


def source_scoring(job: Job, model: Any, wanted: bool | None) -> list[Any]:
    """The callback that scores on the source grid. If `wanted` is None, it is used if possible.

    If the run's metric is one of these scores, a failure to compute them stops the run.
    """
    if wanted is False or "val" not in job.dm.splits:
        return []
    if not (wanted or _source_metrics(job.dm)):
        return []
    metric = job.config["metric"]
    required = str(metric).startswith(PREFIX) if metric else _has_builtin_metric(model)
    if wanted or required:
        refuse_cropped(job.dm)
        return [SourceScores()]
    return [SourceScores(strict=False)] if has_predict_step(model) else []


def _has_builtin_metric(model: Any) -> bool:
    """Whether the model's `metric_name` is ours, and not one that a user has chosen."""
    owner = next((cls for cls in type(model).__mro__ if "metric_name" in vars(cls)), None)
    ours = owner is not None and owner.__module__.startswith("densefeed.")
    return ours and "metric_name" not in vars(model)


def _source_metrics(dm: DataModule) -> list[str]:
    """The names of the source scores that can be the run's metric, in order of preference."""
    sources = dm.catalog.sources("val") if "val" in dm.splits else []
    if not sources or not all(dm.task_object.scorers(source.pipeline) for source in sources):
        return []
    return [PREFIX + name for name in Scoreboard(dm.task_object, sources).headlines]


def _default_metric(dm: DataModule, model: Any, logged: Collection[str]) -> str | None:
    own: str | None = getattr(model, "metric_name", None)
    if own and not _has_builtin_metric(model):
        return own
    return next((name for name in _source_metrics(dm) if name in logged), own)


def record_scores(job: Job, model: Any, trainer: Any) -> None:
    logged = {name: float(value) for name, value in trainer.callback_metrics.items()}
    job.summary["metrics"] = logged
    job.summary["scored_on"] = _scored_on(job.dm) if "val" in job.dm.splits else []
    if "val" in job.dm.splits and (overlap := job.dm.catalog.kept_overlap()):
        job.summary["overlap"] = overlap
    job.summary[DEFAULT_METRIC] = _default_metric(job.dm, model, logged)
    name = job.config["metric"] or job.summary[DEFAULT_METRIC]
    if logged and is_first_rank():
        _show(job, logged, name)
    if name in logged:
        job.summary["metric"] = {"name": name, "value": logged[name]}
        if better := _direction(name, model):
            job.summary["metric"]["better"] = better
    elif job.config["metric"]:
        raise ConfigError(f"metric is {name}, which the model did not log. {suggest(name, logged)}")
    elif name is None:
        warn("The run has no metric. Set metric=NAME, or give the model a metric_name attribute.")
    else:
        warn(f"The run has no metric: {name} was not logged, as happens with no validation data.")
    if is_first_rank():
        _record_provenance(job)
        _save_examples(job, model, trainer)


def _show(job: Job, logged: dict[str, float], metric: str | None) -> None:
    shown = [n for n in logged if n == metric or not n.startswith(PREFIX) or _SHOWN.search(n)]
    show_table("Logged at the end", ("name", "value"), [(n, f"{logged[n]:.4f}") for n in shown])
    if len(shown) < len(logged):
        say(f"{SUMMARY} has {len(logged) - len(shown)} more values.")
    if metric in logged:
        say(f"The run's metric is {metric}.")
    if overlap := job.summary.get("overlap"):
        say(
            f"These scores are too optimistic: allow_overlap=true kept"
            f" {counted(overlap, 'training sample')} in common with the validation data.",
            "yellow",
        )


def _direction(name: str, model: Any) -> str | None:
    if name.startswith(PREFIX):
        return direction_by_name(name)
    if isinstance(model, BaselineModel) and f"{name}/".startswith(f"{model.metric_name}/"):
        higher = model.new_metric().higher_is_better
        if higher is not None:
            return "higher" if higher else "lower"
    return None


def _scored_on(dm: DataModule) -> list[str]:
    """Describe each validation set, and the parameters that the steps give its first sample."""
    described = []
    for source in dm.loaders.sources("val"):
        steps = {}
        if not source.rollout:
            sample = source.read(source.index[0], Cache())
            steps = source.pipeline.draw(sample, None).params
        changes = [f"{name} {params}" for name, params in steps.items() if params and name != "pad"]
        described.append(", ".join([f"{source.size} samples {source.index.digest()}", *changes]))
    return described


def _record_provenance(job: Job) -> None:
    """Record what is needed to repeat the job: its command, versions and data digests."""
    digests = job.summary.get("inputs", {}).get("digests", {})
    splits = [split for split in job.dm.splits if f"data/{split}" in digests]
    found = {name: next(iter(metadata.distributions(name=name)), None) for name in _PACKAGES}
    versions = {name: package.version for name, package in found.items() if package}
    job.summary |= {
        "command_line": _command_line(job.summary["overrides"]),
        "versions": {"densefeed": "from source", "python": platform.python_version()} | versions,
        "data_digests": {split: digests[f"data/{split}"] for split in splits},
        "seed": job.dm.seed,
        "fold": job.config["dataset"].get("fold"),
    }


def _command_line(overrides: Sequence[str]) -> str:
    hydra = HydraConfig.get()
    own = [s.path for s in hydra.runtime.config_sources if s.provider == "command-line"]
    flags = [f"--config-dir={path}" for path in own]
    if hydra.job.config_name != ROOT_CONFIG:
        flags.append(f"--config-name={hydra.job.config_name}")
    return shlex.join(["densefeed", *flags, *overrides])


def _save_examples(job: Job, model: Any, trainer: Any) -> None:
    """Call this after the last checkpoint is written, so that it cannot affect a resumed run."""
    (job.folder / EXAMPLES).unlink(missing_ok=True)
    unsharded = type(trainer.strategy).__name__ in _UNSHARDED_STRATEGIES
    if not (has_predict_step(model) and unsharded and "val" in job.dm.splits):
        return
    try:
        with torch.no_grad(), trainer.precision_plugin.predict_step_context():
            examples = _predict_examples(job.dm, model, trainer.strategy.root_device)
        with replacing(job.folder / EXAMPLES) as path:
            compose_examples(list(examples.values())).save(path, "PNG", compress_level=2)
    except Exception as error:  # a failed picture must not fail a finished run
        warn(f"The report will show no predictions of this run. {type(error).__name__}: {error}")
        return
    job.summary["examples"] = {
        "ids": list(examples),
        "legend": {name: c for each in examples.values() for name, c in each.legend.items()},
        "note": next(iter(examples.values())).note,
    }


def _predict_examples(dm: Any, model: Any, device: torch.device) -> dict[str, Example]:
    sources = dm.loaders.sources("val")
    examples = {}
    maker = BatchMaker(sources, Cache(), model=lambda: model)
    samples = [(n, row) for n, source in enumerate(sources) for row in range(len(source.index))]
    parameters = inspect.signature(model.predict_step).parameters
    model.to(device).eval()
    try:
        for i in np.unique(np.linspace(0, len(samples) - 1, _EXAMPLE_COUNT).round().astype(int)):
            number, row = samples[i]
            source = sources[number]
            key = Key(number, row, row, step=source.rollout.length - 1 if source.rollout else 0)
            batch = dm.format_batch(maker.alone(key)[1])
            # A model may change its batch in place, and the picture needs it as it was.
            given = {k: v.clone() if torch.is_tensor(v) else v for k, v in batch.items()}
            given = dm.transfer_batch_to_device(given, device, number)
            given = model.on_after_batch_transfer(given, number)
            prediction = model.predict_step(*(given, 0, number)[: len(parameters)])
            if prediction is None or isinstance(prediction, dict) or len(prediction) != 1:
                raise ValueError("predict_step must return one prediction for each sample.")
            sample = source.read(source.index[row], Cache())
            examples[batch["id"][0]] = dm.task_object.draw_prediction(
                dm, sample, batch, prediction[0]
            )
    finally:
        model.cpu()
    return examples
