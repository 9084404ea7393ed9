"""The jobs of a sweep, read from their folders and grouped over seeds."""

import csv
import io
import json
import statistics
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from densefeed.storage.writing import write_bytes


@dataclass(frozen=True)
class Run:
    """One job: its overrides by name, and its `summary.json`."""

    folder: Path
    settings: dict[str, str]
    summary: dict[str, Any]

    @property
    def error(self) -> str | None:
        return self.summary.get("error")

    @property
    def metric(self) -> float | None:
        return self.summary.get("metric", {}).get("value")  # type: ignore[no-any-return]

    @property
    def metric_name(self) -> str:
        return str(self.summary.get("metric", {}).get("name", ""))

    @property
    def rate(self) -> float | None:
        return self.summary.get("samples_per_second")


@dataclass(frozen=True)
class Group:
    """The runs that differ only in their seed."""

    settings: dict[str, str]
    runs: list[Run]

    @property
    def label(self) -> str:
        return " ".join(f"{name}={value}" for name, value in self.settings.items()) or "all runs"

    @property
    def values(self) -> list[float]:
        return [run.metric for run in self.runs if run.metric is not None]

    @property
    def metric_name(self) -> str:
        return max(run.metric_name for run in self.runs)

    @property
    def score(self) -> str:
        """The mean, and the sample standard deviation where there are several seeds."""
        if not self.values:
            return ""
        spread = f" ± {statistics.stdev(self.values):.2g}" if len(self.values) > 1 else ""
        return f"{statistics.mean(self.values):.4g}{spread}"

    @property
    def rate(self) -> str:
        rates = [run.rate for run in self.runs if run.rate and run.error is None]
        return f"{statistics.median(rates):,.0f}" if rates else ""

    @property
    def outcome(self) -> str:
        failed = sum(run.error is not None for run in self.runs)
        return f"{len(self.runs) - failed}" + (f" done, {failed} failed" if failed else "")


class Results:
    """The jobs under a sweep's folder that started at or after `since`, in seconds.

    The `swept` settings get a column even if the jobs so far agree on them.
    """

    def __init__(self, folder: Path, since: float = 0, swept: Iterable[str] = ()) -> None:
        self.folder = folder
        marks = [p for p in folder.glob("**/.hydra/overrides.yaml") if p.stat().st_mtime >= since]
        marks.sort(key=lambda mark: (len(str(mark)), str(mark)))
        self.runs = [_read_run(mark) for mark in marks]
        names = list(dict.fromkeys(name for run in self.runs for name in run.settings))
        to_vary = set(map(_name, swept))
        self.varied = [
            n for n in names if n in to_vary or len({run.settings.get(n) for run in self.runs}) > 1
        ]
        self.fixed = {n: self.runs[0].settings[n] for n in names if n not in self.varied}
        self.columns = [name for name in self.varied if name != "seed"]
        groups: dict[tuple[str, ...], Group] = {}
        for run in self.runs:
            settings = {name: run.settings.get(name, "") for name in self.columns}
            groups.setdefault(tuple(settings.values()), Group(settings, [])).runs.append(run)
        self.groups = list(groups.values())
        self.metric_names = sorted({run.metric_name for run in self.runs} - {""})
        self.failures = [run for run in self.runs if run.error is not None]

    def describe(self, run: Run) -> str:
        return " ".join(f"{name}={run.settings.get(name, '')}" for name in self.varied)

    def notes(self) -> list[str]:
        """What a reader needs to compare the rows."""
        metrics = [run.summary.get("metric", {}) for run in self.runs]
        notes = sorted(
            {f"For {m['name']}, {m['better']} is better." for m in metrics if "better" in m}
        )
        scored = {str(on): run for run in self.runs if (on := run.summary.get("scored_on"))}
        if len(scored) > 1:
            notes.append(
                "These jobs were validated on different data or sizes, so compare with care:"
            )
            notes += [
                f"{self.describe(run)}: {'; '.join(run.summary['scored_on'])}"
                for run in scored.values()
            ]
        return notes

    def table(self) -> tuple[list[str], list[list[str]]]:
        """A header, and one row for each group."""
        header = [*self.columns, *self.metric_names, "samples/s", "runs"]
        return header, [
            [
                *group.settings.values(),
                *(group.score if group.metric_name == name else "" for name in self.metric_names),
                group.rate,
                group.outcome,
            ]
            for group in self.groups
        ]

    def write_csv(self, path: Path) -> None:
        """One row for each job."""
        text = io.StringIO()
        rows: list[list[Any]] = [
            ["job", *self.varied, "status", "metric", "value", "samples_per_second", "error"]
        ]
        for run in self.runs:
            settings = [run.settings.get(name, "") for name in self.varied]
            outcome = [run.summary["status"], run.metric_name, run.metric, run.rate, run.error]
            rows.append([str(run.folder.relative_to(self.folder)), *settings, *outcome])
        csv.writer(text).writerows([map(_inert, row) for row in rows])
        write_bytes(path, text.getvalue().encode(errors="replace"))


def _name(key: str) -> str:
    return key.lstrip("+").removeprefix("dataset@")


def _read_run(mark: Path) -> Run:
    folder, settings = mark.parent.parent, {}
    for word in yaml.safe_load(mark.read_text(encoding="utf-8")):
        name, _, value = word.partition("=")
        quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
        settings[_name(name)] = value[1:-1] if quoted else value
    path = folder / "summary.json"
    if path.exists() and path.stat().st_mtime >= mark.stat().st_mtime:
        return Run(folder, settings, json.loads(path.read_bytes()))
    return Run(folder, settings, {"status": "failed", "error": "The job ended with no summary."})


def _inert(cell: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    if not isinstance(cell, str) or not cell.lstrip().startswith(("=", "+", "-", "@")):
        return cell
    return cell if cell[1:].replace(".", "", 1).isdecimal() and cell[0] == "-" else f"'{cell}"
