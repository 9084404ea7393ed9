"""A study: the jobs in some folders, grouped into variants and compared."""

import functools
import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from densefeed.errors import ConfigError, counted, suggest
from densefeed.reports import variants
from densefeed.reports.comparison import Comparison, compare, judge
from densefeed.reports.directions import DIRECTIONS, direction_by_name
from densefeed.reports.runs import REPEATS, Run, read_runs, read_settings, setting_name


class Results:
    """The jobs under the folders that started at or after `since`, in seconds.

    The `swept` settings get a column even if the jobs so far agree on them. `baseline` and
    `better` default to those of the folders' own commands, and `metric` to the baseline's.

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
        self.runs = read_runs(folders, since)
        self.failures = [run for run in self.runs if run.error is not None]
        self.sweeps = [s for f in folders if (s := read_settings(f / "multirun.yaml"))]
        self.problems: list[str] = []

        to_vary = set(map(setting_name, swept))
        words = dict.fromkeys(word for run in self.runs for word in run.settings)
        self.varied = [
            w for w in words if w in to_vary or len({run.settings.get(w) for run in self.runs}) > 1
        ]
        self.fixed = {w: self.runs[0].settings[w] for w in words if w not in self.varied}
        self.variants = variants.group(self.runs, to_vary)
        self.columns = list(dict.fromkeys(name for v in self.variants for name in v.settings))
        self.baseline = self._baseline(self._saved("baseline") if baseline is None else baseline)

        logged = dict.fromkeys(name for run in self.runs for name in run.metrics)
        if metric and metric not in logged:
            self.problems.append(
                f"metric is {metric}, which no run logged. {suggest(metric, logged)}"
            )
        own = [run.metric_name for run in (*self.baseline.runs, *self.runs) if run.metric_name]
        self.metric = metric if metric and metric in logged else next(iter(own), "")
        self.headline_metrics = list(dict.fromkeys(filter(None, [self.metric, *own])))
        self.metrics = list(dict.fromkeys([*self.headline_metrics, *logged]))
        self._told = self._directions(better)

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
        return self._told.get(metric) or direction_by_name(metric)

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
        return " ".join([variant.label] * bool(variant.settings or not repeats) + repeats)

    def diverged(self) -> list[Run]:
        return [run for run in self.runs if math.isnan(run.metrics.get(self.metric, 0))]

    def _configs(self) -> list[dict[str, Any]]:
        """The latest first. A command that found all of its jobs done shows only in `sweeps`."""
        return [*self.sweeps, *(run.config for run in reversed(self.runs))]

    def _saved(self, name: str) -> Any:
        return next((c[name] for c in self._configs() if c.get(name) is not None), None)

    def _baseline(self, words: Any) -> variants.Variant:
        if words is not None and self.variants:
            try:
                return variants.find(self.variants, str(words))
            except ConfigError as error:
                self.problems.append(str(error))
        return next(iter(self.variants), variants.Variant({}, []))

    def _directions(self, better: Any) -> dict[str, str]:
        """What the models have said, and over that what the user has."""
        said = [run.summary.get("metric", {}) for run in self.runs]
        told = {metric["name"]: metric["better"] for metric in said if "better" in metric}
        for config in reversed(self._configs()):
            own = config.get("metric") or next((m["name"] for m in said if m), "")
            for key, way in config.items():
                if key.partition(".")[0] == "better" and way is not None:
                    told[key.partition(".")[2] or own] = way
        if better is not None:
            told |= better if isinstance(better, dict) else {self.metric: better}
        for name, way in told.items():
            if way not in DIRECTIONS:
                self.problems.append(
                    f"better is {way} for {name}. Write better=higher or better=lower, or for"
                    " several metrics better={val/a:higher,val/b:lower}."
                )
            elif self.metric and name and name not in self.metrics:
                self.problems.append(
                    f"better names {name}, which none of {counted(len(self.runs), 'run')} logged."
                    f" {suggest(name, self.metrics)}"
                )
        return {name: way for name, way in told.items() if way in DIRECTIONS}
