"""`command=report` compares finished runs."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from densefeed.errors import ConfigError, warn
from densefeed.study.folder import job_folders
from densefeed.study.job import Command, Job
from densefeed.study.report.page import publish
from densefeed.study.report.results import Results

_CHOICES = ("baseline", "better", "metric")
_USED = ("command", *_CHOICES)
_EXAMPLE = "'command.runs=[studies/a,studies/b]'"


@dataclass
class Report(Command):
    """Writes a report on `runs`, the folders of sweeps or single runs. They are not changed."""

    runs: Sequence[str] | str = ()

    def run(self, job: Job) -> None:
        folders = run_folders(self.runs)
        overrides = job.summary["overrides"]
        unused = [override for override in overrides if _top_level_key(override) not in _USED]
        if text := shlex.join(unused):
            warn(f"A report takes its settings from the runs, so {text} has no effect.")
        report_on(folders, job)


def _top_level_key(override: str) -> str:
    return re.split(r"[.=]", override.lstrip("+~"))[0]


def run_folders(runs: Sequence[str] | str) -> list[Path]:
    """The folders that `command.runs` names. Each must hold a run."""
    names = [runs] if isinstance(runs, str) else runs
    if not (folders := [Path(name).expanduser() for name in names]):
        raise ConfigError(f"command.runs is empty. Name the runs' folders: {_EXAMPLE}.")
    for folder in folders:
        if not job_folders(folder):
            cause = "holds no run" if folder.is_dir() else "is not a folder"
            raise ConfigError(
                f"command.runs has {folder}, which {cause}. Give the folder of a sweep, or one"
                " that holds a run's .hydra and summary.json."
            )
    return folders


def report_on(folders: Sequence[Path], job: Job) -> None:
    """Write the report on the runs in `folders` to the folder of `job`."""
    results = Results(folders, **{name: job.config[name] for name in _CHOICES})
    if not results.runs:
        raise ConfigError(f"command.runs holds only reports. Name the runs: {_EXAMPLE}.")
    for problem, setting in results.problems.items():
        if job.config[setting] is not None:  # a mistake in a stored run is only noted
            raise ConfigError(problem)
    publish(results, job.folder)
    job.summary |= {"runs": len(results.runs), "report": str(job.folder / "report.html")}
