"""One job as the report sees it, read from its run folder."""

import dataclasses
import functools
import math
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from densefeed.config.overrides import as_typed
from densefeed.errors import ConfigError
from densefeed.study.folder import CONFIG, INTERRUPTED, NO_SUMMARY, StoredJob, job_folders
from densefeed.study.identity import Settings, defines_variant, effective
from densefeed.study.inputs import Inputs, should_agree
from densefeed.study.metric import metric_of
from densefeed.study.saved_config import settings_that_follow_repeats

PICTURES = {"examples": "examples.png", "worst_examples": "worst.png"}
"""The files with a run's predictions, by the key that describes each in its summary."""
RELEASE = "release"
"""The conflict between two runs that come from releases with different results."""

_INTERNAL_KEY = re.compile(r"(hydra|_\w+)([./].*)?")


@dataclass(frozen=True, eq=False)
class Run:
    """The contents of one job's folder.

    Attributes:
        settings: The values of its overrides as text, by key.
        summary: The contents of `summary.json`.
        config: All of its settings, by dotted name.
        name: Its name in the report.
        follows_repeats: The unresolved settings that refer to the seed or the fold.
        swept: The settings that its command swept over.
        replaced: Whether its sweep has run the job again, because its inputs changed.
        ended: The time when its summary was written, in seconds.
        test: What `command=test` stored for the job, in the form of a summary.
    """

    folder: Path
    settings: dict[str, str]
    summary: dict[str, Any]
    config: dict[str, Any] = field(default_factory=dict)
    name: str = ""
    inputs: Inputs = field(default_factory=Inputs)
    follows_repeats: Settings = field(default_factory=dict)
    swept: tuple[str, ...] = ()
    replaced: bool = False
    ended: float = 0
    test: dict[str, Any] = field(default_factory=dict)

    def as_tested(self, is_counted: bool = True) -> "Run":
        """A copy whose results are the test scores. An untested or uncounted run has no results."""
        kept = ("command", "dataset", "seed", "fold", "versions", "status", "error")
        summary = {key: value for key, value in self.summary.items() if key in kept}
        if not (is_counted and self.test):
            unfinished = {"status": "not tested", "error": self.error or NO_SUMMARY}
            return dataclasses.replace(self, summary=summary | unfinished)
        stored = self.test.get("inputs", {}).get("digests", {})
        digests = self.inputs.digests | {n: d for n, d in stored.items() if n == "data/test"}
        inputs = dataclasses.replace(self.inputs, digests=digests)
        return dataclasses.replace(self, summary=self.test | summary, inputs=inputs)

    @property
    def split(self) -> str:
        """The data that its metric was computed on: "val" or "test"."""
        return "test" if self.metric_name.startswith("test/") else "val"

    @property
    def error(self) -> str | None:
        return self.summary.get("error")

    @property
    def command(self) -> str:
        return str(self.summary.get("command") or self.settings.get("command", ""))

    @property
    def metric(self) -> float | None:
        return metric_of(self.summary)

    @property
    def metric_name(self) -> str:
        return str(self.summary.get("metric", {}).get("name", ""))

    @functools.cached_property
    def metrics(self) -> dict[str, float]:
        """Every value that a finished job logged. NaN stands for a value that was not finite."""
        own = {self.metric_name: self.metric} if self.metric_name else {}
        # The run's own metric comes first in the order, and its value takes precedence.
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
        """The digest of each split's files."""
        splits = ("train", "val", "test")
        found = {split: self.inputs.digests.get(f"data/{split}") for split in splits}
        return {split: digest for split, digest in found.items() if digest}

    @property
    def overlaps(self) -> bool:
        """Whether `allow_overlap` let the model train on samples that it was scored on."""
        return bool(self.summary.get("overlap"))

    @property
    def crashed(self) -> bool:
        """Whether it ended in an error. A job that was stopped, or is still running, has not."""
        return self.error not in (None, INTERRUPTED, NO_SUMMARY)

    def diverged(self, metric: str) -> bool:
        """Whether the metric is not finite, or is absent while a loss is not finite."""
        if metric in self.metrics:
            return math.isnan(self.metrics[metric])
        return any("loss" in name and math.isnan(value) for name, value in self.metrics.items())

    def conflicts(self, other: "Run") -> list[str]:
        """The inputs that differ between two runs, although their settings name the same ones."""
        if self.inputs.results_versions != other.inputs.results_versions:
            return [RELEASE]
        ours, theirs = self.inputs.digests, other.inputs.digests
        differing = (name for name in ours if theirs.get(name, ours[name]) != ours[name])
        return [name for name in differing if should_agree(name, self.config, other.config)]

    @property
    def command_line(self) -> str:
        overrides = self.summary.get("overrides") or [f"{n}={v}" for n, v in self.settings.items()]
        stored = self.summary.get("command_line")
        return as_typed(shlex.split(stored) if stored else ["densefeed", *overrides])

    def defines_variant(self, name: str) -> bool:
        """Whether a different value of the setting `name` makes a different variant."""
        return not _INTERNAL_KEY.fullmatch(name) and defines_variant(name, self.command)

    @functools.cached_property
    def identity(self) -> dict[str, Any]:
        """The settings that define the run's variant."""
        own = effective(self.config | self.follows_repeats)
        if steps := own.pop("aug", None):  # the key `aug` is also a config group
            own["aug.order"] = ",".join(steps) if isinstance(steps, list) else steps
        return {name: value for name, value in own.items() if self.defines_variant(name)}

    @functools.cached_property
    def validation(self) -> str:
        """A description of the samples that the run was scored on, and of their size."""
        names = ["label_stride"]
        if self.config.get(limit := f"trainer.limit_{self.split}_batches") is not None:
            sizes = ("eval_batch_size", "batch_size", "global_batch_size")
            given = [name for name in sizes if self.config.get(name)]
            names += [limit, *given[:1]]
        limits = [f"{n}={self.config[n]}" for n in names if self.config.get(n) is not None]
        return "; ".join([*self.summary.get("scored_on", ()), *limits])

    def validated_like(self, other: "Run") -> bool:
        files = {run.digests.get(run.split) for run in (self, other)} - {None}
        return self.validation == other.validation and len(files) < 2


def read_runs(folders: Sequence[Path]) -> list[Run]:
    """The jobs in and under `folders`. A job that is reached twice is listed once."""
    runs: dict[Path, Run] = {}
    for folder in folders:
        for path in job_folders(folder):
            job = StoredJob(path)
            name = path.relative_to(folder) if len(folders) == 1 and path != folder else path
            if job.started and path.resolve() not in runs:
                runs[path.resolve()] = _read_run(job, str(name))
    # A report, or a test of other runs, may have written its own folder inside the study.
    return [r for r in runs.values() if r.command != "report" and not r.config.get("command.runs")]


def setting_name(key: str) -> str:
    """The setting that an override's key names: `val_dataset` for `+dataset@val_dataset`."""
    return key.lstrip("+").removeprefix("dataset@")


def _read_run(job: StoredJob, name: str) -> Run:
    overrides = {}
    for item in job.overrides:
        key, _, value = item.partition("=")
        quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
        overrides[setting_name(key)] = value[1:-1] if quoted else value
    try:
        spec, inputs = job.spec, job.inputs
    except ConfigError as error:  # the files are from a later release
        failed = {"status": "failed", "error": str(error)}
        return Run(job.folder, overrides, failed, dict(overrides), name)
    return Run(
        job.folder,
        overrides,
        job.summary,
        spec.settings or dict(overrides),
        name,
        inputs,
        settings_that_follow_repeats(job.folder / CONFIG),
        tuple(map(setting_name, spec.swept)),
        job.replaced,
        job.ended,
        job.test,
    )
