"""A study: the jobs in some folders, grouped into variants and compared."""

import copy
import dataclasses
import functools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from densefeed.errors import ConfigError, counted, suggest
from densefeed.study.identity import REPEATS
from densefeed.study.metric import (
    DEFAULT_METRIC,
    DIRECTIONS,
    as_test,
    direction_by_name,
    with_metric,
)
from densefeed.study.report import effects, variants
from densefeed.study.report.comparison import Comparison, judge
from densefeed.study.report.runs import Run, read_runs, setting_name
from densefeed.study.saved_config import read_settings


class Results:
    """The jobs under one or more folders.

    The `swept` settings get a column even if the jobs so far agree on them. `baseline`, `better`
    and `metric` default to the values in each sweep's latest command, and then to the runs' values.

    Attributes:
        sweeps: The settings of each sweep's latest command.
        varied: The keys of the overrides that differ between jobs. `fixed` has the other overrides.
        columns: The keys that appear in the variants' labels.
        headline_metrics: The study's `metric`, and then any other that a run reports as its own.
        problems: Maps a message about an unusable `baseline`, `better` or `metric` to the name of
            that setting. The setting's default is used instead.
        untested: In `test`, the number of finished jobs that have no test figures.
    """

    def __init__(
        self,
        folder: Path | Sequence[Path],
        swept: Iterable[str] = (),
        *,
        baseline: Any = None,
        better: Any = None,
        metric: str | None = None,
    ) -> None:
        folders = [folder] if isinstance(folder, Path) else folder
        files = (path for top in folders for path in sorted(top.glob("**/multirun.yaml")))
        sweeps = {path.parent: settings for path in files if (settings := read_settings(path))}
        self.sweeps = list(sweeps.values())
        self.runs: list[Run] = []
        single_runs = []
        for run in read_runs(folders):
            if sweep := next((sweeps[top] for top in run.folder.parents if top in sweeps), None):
                self.runs.append(_with_sweep_metric(run, sweep))
            else:
                self.runs.append(run)
                single_runs.append(run.config)
        self._latest = [*self.sweeps, *reversed(single_runs)]  # the latest commands' settings
        self.failures = [run for run in self.runs if run.error is not None and not run.replaced]
        self.problems: dict[str, str] = {}
        self.untested = 0
        self._test_metric = None
        if any(metric in run.test.get("metrics", ()) for run in self.runs):
            self._test_metric, metric = metric, None  # validation keeps the runs' own metric

        to_vary = set(map(setting_name, swept))
        keys = dict.fromkeys(key for run in self.runs for key in run.settings)
        self.varied = [
            key
            for key in keys
            if key in to_vary or len({run.settings.get(key) for run in self.runs}) > 1
        ]
        self.fixed = {key: self.runs[0].settings[key] for key in keys if key not in self.varied}
        self.variants = variants.group(self.runs, to_vary)
        self.columns = list(dict.fromkeys(name for v in self.variants for name in v.settings))
        logged = dict.fromkeys(name for run in self.runs for name in run.metrics)
        if logged and not metric:
            metric = next(filter(None, map(_metric_of, self.sweeps)), None)
        if baseline is None:
            stored = (config.get("baseline") for config in self._latest)
            baseline = next((label for label in stored if label is not None), None)
        self.baseline = self._baseline(baseline, metric if metric in logged else None)

        if metric and metric not in logged:
            message = f"metric is {metric}, which no run logged. {suggest(metric, logged)}"
            self.problems[message] = "metric"
        own = [run.metric_name for run in (*self.baseline.runs, *self.runs) if run.metric_name]
        self.metric = metric if metric and metric in logged else next(iter(own), "")
        self.headline_metrics = list(dict.fromkeys(filter(None, [self.metric, *own])))
        self.metrics = list(dict.fromkeys([*self.headline_metrics, *logged]))
        self._stated_directions = self._directions(better)

    @functools.cached_property
    def designs(self) -> list[effects.Design]:
        return effects.designs(self.variants)

    @functools.cached_property
    def comparisons(self) -> dict[str, list[Comparison]]:
        """For each metric, a row for each variant or step. Only `metric` has verdicts."""
        rows = {
            name: effects.compare(self.variants, self.baseline, name, self.designs)
            for name in self.metrics
        }
        judge(rows.get(self.metric, ()), self.better(self.metric))
        return rows

    @property
    def split(self) -> str:
        """The data that the main metric was computed on: "val" or "test"."""
        return "test" if self.metric.startswith("test/") else "val"

    @functools.cached_property
    def test(self) -> "Results | None":
        """The same variants and baseline on the figures of `command=test`, if there are any."""
        finished = set(self.counted_runs)
        if self.split == "test" or not any(run.test for run in finished):
            return None
        test = copy.copy(self)
        for cached in ("designs", "comparisons"):
            vars(test).pop(cached, None)
        runs = {run: run.as_tested(run in finished) for run in self.runs}
        test.runs, test.problems = list(runs.values()), {}
        test.untested = sum(not run.test for run in finished)
        test.variants = [
            variants.Variant(variant.settings, [runs[run] for run in variant.runs])
            for variant in self.variants
        ]
        test.baseline = test.variants[self.variants.index(self.baseline)]
        logged = dict.fromkeys(name for run in test.runs for name in run.metrics)
        own = [run.metric_name for run in (*test.baseline.runs, *test.runs)]
        preferred = (self._test_metric or as_test(self.metric), *own, *logged)
        test.metric = next((name for name in preferred if name in logged), "")
        test.headline_metrics = [test.metric]
        test.metrics = list(dict.fromkeys([test.metric, *logged]))
        test._stated_directions = _reported_directions(test.runs) | {
            as_test(name): way for name, way in self._stated_directions.items()
        }
        return test

    @property
    def answer(self) -> list[Comparison]:
        """The comparisons on the study's main metric."""
        return self.comparisons.get(self.metric, [])

    @property
    def counted_runs(self) -> list[Run]:
        """The runs that the figures rest on. Failed, outdated and repeated ones are left out."""
        return [run for variant in self.variants for run in variant.finished.values()]

    def better(self, metric: str) -> str | None:
        """One of `DIRECTIONS`, or None where that is unknown."""
        return self._stated_directions.get(metric) or direction_by_name(metric)

    def ranked(self) -> list[Comparison]:
        """The rows of the variants that have a score, the best first."""
        sign = 1 if self.better(self.metric) == "lower" else -1
        scored = [row for row in self.answer if row.mean is not None]
        return sorted(scored, key=lambda row: sign * (row.mean or 0))

    def describe(self, run: Run) -> str:
        variant = next(variant for variant in self.variants if run in variant.runs)
        repeats = [
            f"{key}={run.settings[key]}"
            for key in REPEATS
            if key in self.varied and key in run.settings
        ]
        if repeats and not variant.settings:  # the label would only say "defaults"
            return " ".join(repeats)
        return " ".join([variant.label, *repeats])

    def _baseline(self, label: Any, metric: str | None) -> variants.Variant:
        if label is not None and self.variants:
            try:
                return variants.find(self.variants, str(label))
            except ConfigError as error:
                self.problems[str(error)] = "baseline"
        scored = (
            variant
            for variant in self.variants
            if any(variant.scores(metric or r.metric_name) for r in variant.runs)
        )
        return next(scored, None) or next(iter(self.variants), variants.Variant({}, []))

    def _directions(self, better: Any) -> dict[str, str]:
        """The direction of each metric, as the models state it or as the user overrides it."""
        stated = _reported_directions(self.runs)
        defaults = (run.summary.get(DEFAULT_METRIC) or run.metric_name for run in self.runs)
        default = next(filter(None, defaults), "")
        # Sweeps come last, since a command that found all its jobs finished left no run.
        for config in [*(run.config for run in self.runs), *reversed(self.sweeps)]:
            for key, way in config.items():
                if key.partition(".")[0] == "better" and way is not None:
                    name = key.partition(".")[2] or config.get("metric") or default
                    # Only the latest commands' mistakes are reported.
                    if (way in DIRECTIONS and name in self.metrics) or config in self._latest:
                        stated[name] = way
        if better is not None:
            stated |= better if isinstance(better, dict) else {self.metric: better}
        for name, way in stated.items():
            if way not in DIRECTIONS:
                message = (
                    f"better is {way} for {name}. Write better=higher or better=lower, or for"
                    " several metrics 'better={val/a:higher,val/b:lower}'."
                )
                self.problems[message] = "better"
            elif self.metric and name and name not in self.metrics:
                message = f"better names {name}, which none of {counted(len(self.runs), 'run')}"
                self.problems[f"{message} logged. {suggest(name, self.metrics)}"] = "better"
        return {name: way for name, way in stated.items() if way in DIRECTIONS}


def _reported_directions(runs: Iterable[Run]) -> dict[str, str]:
    reported = [run.summary.get("metric", {}) for run in runs]
    return {metric["name"]: metric["better"] for metric in reported if "better" in metric}


def _metric_of(sweep: dict[str, Any]) -> str | None:
    metric = sweep.get("metric")
    return metric if isinstance(metric, str) and "${" not in metric else None


def _with_sweep_metric(run: Run, sweep: dict[str, Any]) -> Run:
    """The run with the metric of its sweep's latest command, unless that varies by job."""
    metric = _metric_of(sweep)
    overrides = sweep.get("hydra.overrides.task") or ()
    varies = any(o.lstrip("+").startswith("metric=") and not o.endswith("=null") for o in overrides)
    if not metric and (varies or sweep.get("metric")):
        return run
    return dataclasses.replace(run, summary=with_metric(run.summary, metric))
