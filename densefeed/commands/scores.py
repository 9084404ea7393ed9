"""What `fit` and `validate` record for a study: scores, what they are of, and examples."""

import re
from typing import Any

from densefeed.commands import provenance
from densefeed.commands.examples import save_examples
from densefeed.commands.folders import SUMMARY
from densefeed.commands.job import Job, is_first_rank
from densefeed.commands.terminal import say, show_table
from densefeed.datamodules import DataModule
from densefeed.datamodules.lightning.source_scores import PREFIX, SourceScores, has_predict_step
from densefeed.datamodules.scoring import scorers_of
from densefeed.errors import ConfigError, suggest, warn
from densefeed.loading.cache import Cache
from densefeed.models.probe import Probe
from densefeed.study.reported import DEFAULT_METRIC

HEADLINE = re.compile(r"(^|/)(miou|epe|fl_all|nds|map|unofficial_bev_ap|ap_r40/3d/\w+/moderate)$")


def source_scoring(job: Job, model: Any, wanted: bool | None) -> list[Any]:
    """The callback for scores at the source. Unless `wanted` is set, it is used where it can be."""
    if wanted is None and "val" in job.dm.splits and has_predict_step(model):
        known = all(map(scorers_of, job.dm.catalog.sources("val")))
        return [SourceScores(strict=False)] if known else []
    return [SourceScores()] if wanted else []


def record_scores(job: Job, model: Any, trainer: Any) -> None:
    logged = {name: float(value) for name, value in trainer.callback_metrics.items()}
    job.summary["metrics"] = logged
    if logged and is_first_rank():
        shown = [n for n in logged if not n.startswith(PREFIX) or HEADLINE.search(n)]
        show_table("Logged at the end", ("name", "value"), [(n, f"{logged[n]:.4f}") for n in shown])
        if len(shown) < len(logged):
            say(f"{SUMMARY} has {len(logged) - len(shown)} more figures.")
    job.summary["scored_on"] = _scored_on(job.dm) if "val" in job.dm.splits else []
    job.summary[DEFAULT_METRIC] = getattr(model, "metric_name", None)
    name = job.config["metric"] or job.summary[DEFAULT_METRIC]
    if name in logged:
        job.summary["metric"] = {"name": name, "value": logged[name]}
        if isinstance(model, Probe) and f"{name}/".startswith(f"{model.metric_name}/"):
            rising = model.new_metric().higher_is_better
            if rising is not None:
                job.summary["metric"]["better"] = "higher" if rising else "lower"
    elif job.config["metric"]:
        raise ConfigError(f"metric is {name}, which the model did not log. {suggest(name, logged)}")
    elif name is None:
        warn("The run has no metric. Set metric=NAME, or give the model a metric_name attribute.")
    else:
        warn(f"The run has no metric: {name} was not logged, as happens with no validation data.")
    if is_first_rank():
        provenance.record(job)
        save_examples(job, model, trainer)


def _scored_on(dm: DataModule) -> list[str]:
    """Each validation set, and what the steps make of its first sample."""
    described = []
    for source in dm.loaders.sources("val"):
        steps = {}
        if not source.series:
            sample = source.read(source.index[0], Cache())
            steps = source.pipeline.draw(sample, None).params
        changes = [f"{name} {params}" for name, params in steps.items() if params and name != "pad"]
        described.append(", ".join([f"{source.size} samples {source.index.digest()}", *changes]))
    return described
