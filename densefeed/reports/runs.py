"""One job, as its folder records it."""

import functools
import json
import math
import os
import re
import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from densefeed.errors import ConfigError
from densefeed.study.equivalence import effective
from densefeed.study.identity import counts
from densefeed.study.inputs import INPUTS
from densefeed.study.records import read_record

EXAMPLES = "examples.png"
REPEATS = ("seed", "dataset.fold")
_OF_THE_REPORT = re.compile(
    r"(baseline|better|metric|hydra|_\w+)([./].*)?|.*\._option_\.(?!name).*"
)
_STEP = re.compile(r"aug\.([^.]+)\._target_")
_REFERENCE = re.compile(r"\$\{(\.*)([\w.]+)\}")
_NEWEST_SUMMARY, _DEEPEST = 1, 8
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


@dataclass(frozen=True, eq=False)
class Run:
    """A job's folder and what it holds.

    Attributes:
        settings: The words of its command, by name.
        summary: Its `summary.json`.
        config: All of its settings, by dotted name.
        name: What a report calls it.
    """

    folder: Path
    settings: dict[str, str]
    summary: dict[str, Any]
    config: dict[str, Any] = field(default_factory=dict)
    name: str = ""

    @property
    def error(self) -> str | None:
        return self.summary.get("error")

    @property
    def command(self) -> str:
        return str(self.summary.get("command") or self.settings.get("command", ""))

    @property
    def metric(self) -> float | None:
        return self.summary.get("metric", {}).get("value")  # type: ignore[no-any-return]

    @property
    def metric_name(self) -> str:
        return str(self.summary.get("metric", {}).get("name", ""))

    @functools.cached_property
    def metrics(self) -> dict[str, float]:
        """All that a finished job logged. NaN stands for a value that was not finite."""
        own = {self.metric_name: self.metric} if self.metric_name else {}
        logged = {} if self.error else own | self.summary.get("metrics", {}) | own
        return {n: math.nan if v is None or math.isinf(v) else v for n, v in logged.items()}

    @property
    def rate(self) -> float | None:
        return self.summary.get("samples_per_second")

    @property
    def seed(self) -> str:
        return str(self.summary.get("seed", self.config.get("seed", 0)))

    @property
    def fold(self) -> str:
        if not self.config.get("dataset.folds"):
            return ""
        return str(self.summary.get("fold", self.config.get("dataset.fold")) or 0)

    @property
    def versions(self) -> dict[str, str]:
        return self.summary.get("versions", {})  # type: ignore[no-any-return]

    @property
    def digests(self) -> dict[str, str]:
        """Of each split's files."""
        return self.summary.get("data_digests", {})  # type: ignore[no-any-return]

    @functools.cached_property
    def inputs(self) -> str | None:
        """The stamp of the checkpoint or the predictions that a sweep's job evaluated."""
        with suppress(ConfigError):  # a later release's record
            if record := read_record(self.folder):
                return record.settings.get(INPUTS)
        return None

    @property
    def command_line(self) -> str:
        words = self.summary.get("overrides") or [f"{n}={v}" for n, v in self.settings.items()]
        return self.summary.get("command_line") or shlex.join(["densefeed", *words])

    def counts(self, name: str) -> bool:
        """Whether the setting makes another variant. Where speed is the result, workers do."""
        if name in REPEATS or _OF_THE_REPORT.fullmatch(name):
            return False
        if self.command not in ("fit", "validate"):
            return True
        resumes = name == "ckpt_path" and self.command == "fit"
        return not resumes and counts(name)

    @functools.cached_property
    def identity(self) -> dict[str, Any]:
        """The settings that count, each in one spelling."""
        own = dict(self.config)
        for name, value in own.items():
            if name.endswith(".root") and isinstance(value, str) and "://" not in value:
                own[name] = os.path.normpath(os.path.expanduser(value))
        if (steps := own.get("without")) is not None:
            own["without"] = sorted(map(str, steps if isinstance(steps, list) else [steps])) or None
        return {name: value for name, value in effective(own).items() if self.counts(name)}

    @functools.cached_property
    def validation(self) -> str:
        """The samples that it was scored on, and their size."""
        names = ["label_stride"]
        if self.config.get("trainer.limit_val_batches") is not None:
            sizes = ("eval_batch_size", "batch_size", "global_batch_size")
            names += ["trainer.limit_val_batches", *[n for n in sizes if self.config.get(n)][:1]]
        limits = [f"{n}={self.config[n]}" for n in names if self.config.get(n) is not None]
        return "; ".join([*self.summary.get("scored_on", ()), *limits])

    def validated_like(self, other: "Run") -> bool:
        files = {run.digests.get("val") for run in (self, other)} - {None}
        return self.validation == other.validation and len(files) < 2


def read_runs(folders: Iterable[Path], since: float = 0) -> list[Run]:
    """The jobs in and under `folders` that started at or after `since`, in seconds. Each once."""
    folders, runs = list(folders), dict[Path, Run]()
    for folder in folders:
        marks = [p for p in folder.glob("**/.hydra/overrides.yaml") if p.stat().st_mtime >= since]
        for mark in sorted(marks, key=lambda mark: (len(str(mark)), str(mark))):
            job = mark.parent.parent
            name = job.relative_to(folder) if len(folders) == 1 and job != folder else job
            runs.setdefault(job.resolve(), _read_run(mark, str(name)))
    return [run for run in runs.values() if run.command != "report"]


def read_settings(path: Path) -> dict[str, Any]:
    """A config that Hydra saved, by dotted name. Empty if it cannot be read."""
    tree = _read_yaml(path)
    written = dict(_flat(tree, "")) if isinstance(tree, dict) else {}
    return {name: _resolved(name, written) for name in written}


def setting_name(key: str) -> str:
    return key.lstrip("+").removeprefix("dataset@")


def _resolved(name: str, written: dict[str, Any], depth: int = 0) -> Any:
    """A value that stands for another setting's. One that follows the seed stays as written."""
    value = written[name]
    if not (reference := isinstance(value, str) and _REFERENCE.fullmatch(value)):
        return value
    dots, path = reference.groups()
    target = ".".join([*name.split(".")[: -len(dots)], path]) if dots else path
    follows = target in written and target not in REPEATS and depth < _DEEPEST
    return _resolved(target, written, depth + 1) if follows else value


def _flat(node: dict[Any, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in node.items():
        if isinstance(value, dict) and value:
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _read_yaml(path: Path) -> Any:
    try:
        return yaml.load(path.read_bytes(), _Loader)
    except (OSError, yaml.YAMLError):
        return None


def _read_run(mark: Path, name: str) -> Run:
    words, settings = _read_yaml(mark) or [], {}
    for word in words:
        key, _, value = word.partition("=")
        quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
        settings[setting_name(key)] = value[1:-1] if quoted else value
    config = read_settings(mark.with_name("config.yaml")) or dict(settings)
    if steps := [step[1] for key in config if (step := _STEP.fullmatch(key))]:
        config["aug.order"] = ",".join(steps)
    return Run(mark.parent.parent, settings, _read_summary(mark, words), config, name)


def _read_summary(mark: Path, words: list[str]) -> dict[str, Any]:
    path, error = mark.parent.with_name("summary.json"), "The job ended with no summary."
    try:
        summary = json.loads(path.read_bytes())
        if not isinstance(summary, dict) or "status" not in summary:
            raise ValueError
        if summary.get("format_version", 1) > _NEWEST_SUMMARY:
            error = f"{path} is from a later densefeed. Upgrade to read it."
        # An older summary is another job's only if its words differ: a copy has any times.
        elif path.stat().st_mtime >= mark.stat().st_mtime or summary.get("overrides") == words:
            return summary
    except FileNotFoundError:
        pass
    except (OSError, ValueError):
        error = f"{path} cannot be read. Restore it, or run the job again."
    return {"status": "failed", "error": error}
