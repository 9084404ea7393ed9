"""A study: the jobs in some folders, grouped into variants and compared."""

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from densefeed.errors import ConfigError, counted, suggest
from densefeed.study.identity import REPEATS
from densefeed.study.metric import DEFAULT_METRIC, DIRECTIONS, direction_by_name, reporting
from densefeed.study.report import variants
from densefeed.study.report.comparison import Comparison, compare, judge
from densefeed.study.report.runs import Run, read_runs, setting_name
from densefeed.study.saved_config import read_settings


class Results:
    """The jobs under the folders that started at or after `since`, in seconds.

    The `swept` settings get a column even if the jobs so far agree on them. `baseline`, `better`
    and `metric` default to those of each sweep's latest command, and then to the runs' own.

    Attributes:
        problems: What is wrong with those three. The defaults have been used in their place.
    """

    def __init__(
        self,
        folder: Path | Sequence[Path],
        since: float = 0,
        swept: Iterable[str] = (),
        *,
        baseline: Any = None,
        better: Any = None,
        metric: str | None = None,
    ) -> None:
        folders = [folder] if isinstance(folder, Path) else folder
        files = (path for f in folders for path in sorted(f.glob("**/multirun.yaml")))
        sweeps = {path.parent: s for path in files if (s := read_settings(path))}
        self.sweeps = list(sweeps.values())
        runs = read_runs(folders, since)
        commands = [next((sweeps[f] for f in r.folder.parents if f in sweeps), None) for r in runs]
        self.runs = list(map(_with_sweep_metric, runs, commands))
        alone = [run.config for run, sweep in zip(runs, commands, strict=True) if not sweep]
        self._latest = [*self.sweeps, *reversed(alone)]
        self.failures = [run for run in self.runs if run.error is not None and not run.replaced]
        self.problems: list[str] = []

        to_vary = set(map(setting_name, swept))
        words = dict.fromkeys(word for run in self.runs for word in run.settings)
        self.varied = [
            w for w in words if w in to_vary or len({run.settings.get(w) for run in self.runs}) > 1
        ]
        self.fixed = {w: self.runs[0].settings[w] for w in words if w not in self.varied}
        self.variants = variants.group(self.runs, to_vary)
        self.columns = list(dict.fromkeys(name for v in self.variants for name in v.settings))
        logged = dict.fromkeys(name for run in self.runs for name in run.metrics)
        if logged and not metric:
            metric = next(filter(None, map(_metric_of, self.sweeps)), None)
        named = self._saved("baseline") if baseline is None else baseline
        self.baseline = self._baseline(named, metric if metric in logged else None)

        if metric and metric not in logged:
            self.problems.append(
                f"metric is {metric}, which no run logged. {suggest(metric, logged)}"
            )
        own = [run.metric_name for run in (*self.baseline.runs, *self.runs) if run.metric_name]
        self.metric = metric if metric and metric in logged else next(iter(own), "")
        self.headline_metrics = list(dict.fromkeys(filter(None, [self.metric, *own])))
        self.metrics = list(dict.fromkeys([*self.headline_metrics, *logged]))
        self._stated_directions = self._directions(better)

    @functools.cached_property
    def comparisons(self) -> dict[str, list[Comparison]]:
        """For each metric, a row for each variant. Only `metric` has verdicts."""
        rows = {name: compare(self.variants, self.baseline, name) for name in self.metrics}
        judge(rows.get(self.metric, ()), self.better(self.metric))
        return rows

    @property
    def answer(self) -> list[Comparison]:
        return self.comparisons.get(self.metric, [])

    def better(self, metric: str) -> str | None:
        """One of `DIRECTIONS`, or None where that is unknown."""
        return self._stated_directions.get(metric) or direction_by_name(metric)

    def ranked(self) -> list[Comparison]:
        """The variants that have the metric, the best first."""
        sign = 1 if self.better(self.metric) == "lower" else -1
        scored = [row for row in self.answer if row.mean is not None]
        return sorted(scored, key=lambda row: sign * (row.mean or 0))

    def describe(self, run: Run) -> str:
        variant = next(variant for variant in self.variants if run in variant.runs)
        repeats = [
            f"{word}={run.settings[word]}"
            for word in REPEATS
            if word in self.varied and word in run.settings
        ]
        return " ".join([variant.label, *repeats] if variant.settings or not repeats else repeats)

    def diverged(self) -> list[Run]:
        return [run for variant in self.variants for run in variant.diverged(self.metric)]

    def _configs(self) -> list[dict[str, Any]]:
        """The latest first. A command that found all of its jobs done shows only in `sweeps`."""
        return [*self.sweeps, *(run.config for run in reversed(self.runs))]

    def _saved(self, name: str) -> Any:
        return next((c[name] for c in self._latest if c.get(name) is not None), None)

    def _baseline(self, words: Any, metric: str | None) -> variants.Variant:
        if words is not None and self.variants:
            try:
                return variants.find(self.variants, str(words))
            except ConfigError as error:
                self.problems.append(str(error))
        scored = (
            variant
            for variant in self.variants
            if any(variant.scores(metric or r.metric_name, False) for r in variant.runs)
        )
        return next(scored, None) or next(iter(self.variants), variants.Variant({}, []))

    def _directions(self, better: Any) -> dict[str, str]:
        """What the models have said, and over that what the user has."""
        said = [run.summary.get("metric", {}) for run in self.runs]
        told = {metric["name"]: metric["better"] for metric in said if "better" in metric}
        defaults = (run.summary.get(DEFAULT_METRIC) or run.metric_name for run in self.runs)
        default = next(filter(None, defaults), "")
        for config in reversed(self._configs()):
            for key, way in config.items():
                if key.partition(".")[0] == "better" and way is not None:
                    name = key.partition(".")[2] or config.get("metric") or default
                    # An earlier command's slip is not held against a later one.
                    if (way in DIRECTIONS and name in self.metrics) or config in self._latest:
                        told[name] = way
        if better is not None:
            told |= better if isinstance(better, dict) else {self.metric: better}
        for name, way in told.items():
            if way not in DIRECTIONS:
                self.problems.append(
                    f"better is {way} for {name}. Write better=higher or better=lower, or for"
                    " several metrics 'better={val/a:higher,val/b:lower}'."
                )
            elif self.metric and name and name not in self.metrics:
                self.problems.append(
                    f"better names {name}, which none of {counted(len(self.runs), 'run')} logged."
                    f" {suggest(name, self.metrics)}"
                )
        return {name: way for name, way in told.items() if way in DIRECTIONS}


def _metric_of(sweep: dict[str, Any]) -> str | None:
    metric = sweep.get("metric")
    return metric if isinstance(metric, str) and "${" not in metric else None


def _with_sweep_metric(run: Run, sweep: dict[str, Any] | None) -> Run:
    """With the metric of its sweep's latest command, unless that gives each job its own."""
    if not sweep:
        return run
    metric, words = _metric_of(sweep), sweep.get("hydra.overrides.task") or ()
    varies = any(w.lstrip("+").startswith("metric=") and not w.endswith("=null") for w in words)
    if not metric and (varies or sweep.get("metric")):
        return run
    return dataclasses.replace(run, summary=reporting(run.summary, metric))
