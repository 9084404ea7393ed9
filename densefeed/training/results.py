"""Adds the results of a model's run to a job's summary: scores, versions and examples."""

import platform
import re
import shlex
from collections.abc import Collection, Sequence
from importlib import metadata
from typing import Any

from hydra.core.hydra_config import HydraConfig

from densefeed.catalog.splits import Split
from densefeed.config.compose import ROOT_CONFIG
from densefeed.datamodules import DataModule
from densefeed.datamodules.scoring.callbacks import (
    PREFIX,
    TEST_PREFIX,
    has_predict_step,
    refuse_cropped,
)
from densefeed.datamodules.scoring.scoreboard import Scoreboard
from densefeed.errors import ConfigError, counted, suggest, warn
from densefeed.loading.cache import Cache
from densefeed.models.baseline import BaselineModel
from densefeed.study.attempt import is_first_rank
from densefeed.study.folder import BEST_CHECKPOINT, SUMMARY
from densefeed.study.job import Job
from densefeed.study.metric import DEFAULT_METRIC, as_test, direction_by_name
from densefeed.study.report.tables import rounded
from densefeed.terminal import say, show_table
from densefeed.training.examples import RankingScores, save_examples

_SHOWN = re.compile(
    r"(^|/)(miou|epe|epe_per_image|fl_all|nds|map|aph?_3d(_[\d-]+m\+?)?|ap_r40/3d/\w+/moderate)$"
)
_SOURCE = (PREFIX, TEST_PREFIX)
_PACKAGES = (
    *("densefeed", "torch", "pytorch-lightning", "lightning", "torchmetrics", "numpy", "numba"),
    *("opencv-python-headless", "pillow", "torchvision", "segmentation-models-pytorch"),
)


def source_scoring(job: Job, model: Any, wanted: bool | None) -> list[Any]:
    """The callback that scores on the source grid. If `wanted` is None, it is used if possible.

    If the run's metric is one of these scores, a failure to compute them stops the run.
    """
    split = _scored_split(job.dm)
    if wanted is False or split is None or not (wanted or _source_metrics(job.dm)):
        return []
    metric = job.config["metric"]
    required = str(metric).startswith(_SOURCE) if metric else _has_builtin_metric(model)
    if wanted or required:
        refuse_cropped(job.dm, split)
        return [RankingScores(job.folder)]
    return [RankingScores(job.folder, strict=False)] if has_predict_step(model) else []


def _scored_split(dm: DataModule) -> Split | None:
    return None if dm.splits == ("train",) else dm.splits[-1]


def _as_logged(dm: DataModule, name: str) -> str:
    """The name that a validation metric has on the split that is scored."""
    return as_test(name) if _scored_split(dm) == "test" else name


def _has_builtin_metric(model: Any) -> bool:
    """Whether the model's `metric_name` is ours, and not one that a user has chosen."""
    owner = next((cls for cls in type(model).__mro__ if "metric_name" in vars(cls)), None)
    ours = owner is not None and owner.__module__.startswith("densefeed.")
    return ours and "metric_name" not in vars(model)


def _source_metrics(dm: DataModule) -> list[str]:
    """The names of the source scores that can be the run's metric, in order of preference."""
    sources = dm.catalog.sources(split) if (split := _scored_split(dm)) else []
    if not sources or not all(dm.task_object.scorers(source.pipeline) for source in sources):
        return []
    return [_as_logged(dm, PREFIX + name) for name in Scoreboard(dm.task_object, sources).headlines]


def default_metric(dm: DataModule, model: Any, logged: Collection[str]) -> str | None:
    """The metric that a user's model names, or else a source score, or else our model's metric."""
    own: str | None = getattr(model, "metric_name", None)
    own = own and _as_logged(dm, own)
    if own and not _has_builtin_metric(model):
        return own
    return next((name for name in _source_metrics(dm) if name in logged), own)


def record_scores(job: Job, model: Any, trainer: Any) -> None:
    """Add the logged values to the summary, choose the job's metric, and print them."""
    dm, split = job.dm, _scored_split(job.dm)
    logged = {_as_logged(dm, n): float(value) for n, value in trainer.callback_metrics.items()}
    job.summary["metrics"] = logged
    job.summary["scored_on"] = _scored_on(dm, split) if split else []
    if split and (overlap := dm.catalog.kept_overlap(split)):
        job.summary["overlap"] = overlap
    job.summary[DEFAULT_METRIC] = default_metric(dm, model, logged)
    given = job.config["metric"]
    name = _as_logged(dm, str(given)) if given else job.summary[DEFAULT_METRIC]
    source_metric = next((each for each in _source_metrics(dm) if each in logged), None)
    if split == "test" and name and name not in logged and source_metric:
        # A model's own test_step need not log what its validation_step does.
        warn(f"The model did not log {name}, so the test reports {source_metric}.")
        name = source_metric
    if logged and is_first_rank():
        _show(job, logged, name)
    if name in logged:
        job.summary["metric"] = {"name": name, "value": logged[name]}
        if better := direction(name, model):
            job.summary["metric"]["better"] = better
    elif job.config["metric"]:
        raise ConfigError(f"metric is {name}, which the model did not log. {suggest(name, logged)}")
    elif name is None:
        warn("The run has no metric. Set metric=NAME, or give the model a metric_name attribute.")
    else:
        warn(f"The run has no metric: {name} was not logged, as happens with no validation data.")
    if is_first_rank():
        _record_provenance(job)
        save_examples(job, model, trainer)


def _show(job: Job, logged: dict[str, float], metric: str | None) -> None:
    shown = [n for n in logged if n == metric or not n.startswith(_SOURCE) or _SHOWN.search(n)]
    best = job.summary.get("best")
    title = "Logged at the best validation" if best else "Logged at the end"
    show_table(title, ("name", "value"), [(n, rounded(logged[n], 4)) for n in shown])
    if len(shown) < len(logged):
        say(f"{SUMMARY} has {len(logged) - len(shown)} more values.")
    if metric in logged:
        say(f"The run's metric is {metric}.")
    if best:
        say(
            f"{BEST_CHECKPOINT} has the weights from step {best['step']}, in epoch {best['epoch']}."
            f" They were chosen by {best['metric']}, so that score is optimistic. Confirm it with"
            " command=test."
        )
    if overlap := job.summary.get("overlap"):
        say(
            f"These scores are too optimistic: allow_overlap=true kept {counted(overlap, 'sample')}"
            " in common between the training data and the scored data.",
            "yellow",
        )


def direction(name: str, model: Any) -> str | None:
    """Whether "higher" or "lower" is better for a source score or a baseline model's metric.

    The result is None for any other name.
    """
    if name.startswith(_SOURCE):
        return direction_by_name(name)
    if not isinstance(model, BaselineModel):
        return None
    if not as_test(f"{name}/").startswith(as_test(f"{model.metric_name}/")):
        return None
    return {True: "higher", False: "lower", None: None}[model.new_metric().higher_is_better]


def _scored_on(dm: DataModule, split: Split) -> list[str]:
    """Describe each scored set, and the parameters that the steps give its first sample."""
    described = []
    for source in dm.loaders.sources(split):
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
