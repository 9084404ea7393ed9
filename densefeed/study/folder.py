"""A run folder: its files, and the job that they describe. Runner and report both use it."""

import dataclasses
import functools
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from densefeed.errors import ConfigError
from densefeed.storage.writing import write_bytes
from densefeed.study import inputs
from densefeed.study.identity import SPEED_SETTINGS, Settings, command_of, normalized
from densefeed.study.inputs import Inputs
from densefeed.study.saved_config import read_settings, read_yaml

SUMMARY = "summary.json"
FAILURE = "failure.json"
INPUTS = "inputs.json"
SETTINGS = ".hydra"
OVERRIDES = Path(SETTINGS, "overrides.yaml")
CONFIG = Path(SETTINGS, "config.yaml")
CHECKPOINT = Path("checkpoints", "last.ckpt")
SUMMARY_VERSION = 1
INTERRUPTED = "The run was interrupted."
NO_SUMMARY = "The job ended with no summary."

_REPLACED = ".replaced"
JOB_FILE_VERSION = 2
JOB_FILE = "job.json"


@dataclass(frozen=True)
class JobSpec:
    """A job's overrides, what they resolved to, and the Slurm job that it was made in.

    Attributes:
        swept: The settings that its command swept over.
        stamp: Release 0.2.0's stamp of the checkpoint or predictions that the job evaluated.
    """

    overrides: list[str]
    settings: Settings
    slurm_job: str | None = dataclasses.field(default_factory=lambda: os.getenv("SLURM_JOB_ID"))
    swept: Sequence[str] = ()
    stamp: str | None = None

    def write(self, folder: Path) -> None:
        stored = {"format_version": JOB_FILE_VERSION} | dataclasses.asdict(self)
        del stored["stamp"]
        write_bytes(folder / JOB_FILE, json.dumps(stored, indent=2).encode())


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    """A JSON file of ours. It is empty if the file is absent or damaged."""
    try:
        stored: dict[str, Any] = json.loads(path.read_bytes())
        if stored["format_version"] <= newest:
            return stored
    except (OSError, ValueError, KeyError, TypeError):
        return {}
    raise ConfigError(f"{path} is from a later densefeed. Upgrade, or choose another folder.")


def read_spec(folder: Path) -> JobSpec | None:
    stored = read_versioned(folder / JOB_FILE, JOB_FILE_VERSION)
    try:
        words, settings = list(stored["overrides"]), normalized(dict(stored["settings"]))
        if stored["format_version"] == 1:
            return migrated(words, settings, stored["slurm_job"])
        return JobSpec(words, settings, stored["slurm_job"], stored["swept"])
    except (ValueError, KeyError, TypeError):
        return None


def migrated(words: list[str], settings: Settings, slurm_job: str | None = None) -> JobSpec:
    """The record of a job that 0.2.0 or an earlier release ran, or that has only Hydra's files."""
    settings = dict(settings)
    stamp = settings.pop("inputs", None)
    if not any(word.lstrip("+").startswith("worker_type=") for word in words):
        settings.pop("worker_type", None)  # its default has changed
    # These releases did not record what was swept, and a sweep of `inspect` is often over speed.
    inspects = command_of(settings) == "inspect"
    return JobSpec(words, settings, slurm_job, SPEED_SETTINGS if inspects else (), stamp)


def finished(folder: Path) -> dict[str, Any] | None:
    """The summary of the run in `folder`, if that ended well."""
    try:
        summary = json.loads((folder / SUMMARY).read_bytes())
    except (OSError, ValueError):
        return None
    return summary if isinstance(summary, dict) and summary.get("status") == "ok" else None


def has_work(folder: Path) -> bool:
    """Whether the folder holds a result or a checkpoint, which another job must not replace."""
    return (folder / CHECKPOINT).exists() or bool(finished(folder))


def job_folders(root: Path) -> list[Path]:
    """The run folders in and under `root`, in the order of their numbers."""
    folders = {path.parent for path in root.rglob(JOB_FILE)}
    folders |= {path.parent.parent for path in root.rglob(OVERRIDES.as_posix())}
    return sorted(folders, key=lambda folder: (len(str(folder)), str(folder)))


def write_inputs(folder: Path, job_inputs: Inputs) -> None:
    write_bytes(folder / INPUTS, json.dumps(job_inputs.as_json(), indent=2).encode())


@dataclass(eq=False)
class StoredJob:
    """The job in a run folder of any release. Each file is read when it is first needed."""

    folder: Path

    @functools.cached_property
    def overrides(self) -> list[str]:
        """Those of its latest start."""
        words = read_yaml(self.folder / OVERRIDES)
        return list(map(str, words)) if isinstance(words, list) else []

    @functools.cached_property
    def spec(self) -> JobSpec:
        """Its settings are empty if the folder's files are damaged."""
        if spec := read_spec(self.folder):
            return spec
        return migrated(self.overrides, read_settings(self.folder / CONFIG))

    @functools.cached_property
    def summary(self) -> dict[str, Any]:
        """Its `summary.json`, or a failure that says why it has none."""
        path, error = self.folder / SUMMARY, NO_SUMMARY
        try:
            summary = json.loads(path.read_bytes())
            if not isinstance(summary, dict) or "status" not in summary:
                raise ValueError
            if summary.get("format_version", 1) > SUMMARY_VERSION:
                error = f"{path} is from a later densefeed. Upgrade to read it."
            # An older summary is another job's only if its words differ: a copy has any times.
            elif self.ended >= self.started or summary.get("overrides") == self.overrides:
                return summary
        except FileNotFoundError:
            pass
        except (OSError, ValueError):
            error = f"{path} cannot be read. Restore it, or run the job again."
        return {"status": "failed", "error": error}

    @property
    def finished(self) -> bool:
        return bool(self.summary["status"] == "ok")

    @property
    def has_work(self) -> bool:
        return self.finished or (self.folder / CHECKPOINT).exists()

    @property
    def is_mixed_up(self) -> bool:
        """Whether two jobs have used the folder, as sweeps of the first release could."""
        if (self.folder / JOB_FILE).exists():
            return False
        summary = finished(self.folder) or self.summary
        refused = "holds an earlier run" in str(summary.get("error"))  # it stored only this text
        return refused or summary.get("overrides", self.overrides) != self.overrides

    @property
    def started(self) -> float:
        return _modified(self.folder / OVERRIDES)

    @functools.cached_property
    def ended(self) -> float:
        return _modified(self.folder / SUMMARY)

    @functools.cached_property
    def inputs(self) -> Inputs:
        if stored := read_versioned(self.folder / INPUTS, inputs.FORMAT_VERSION):
            return Inputs.from_json(stored)
        if "inputs" in self.summary:
            return Inputs.from_json(self.summary["inputs"])
        digests = {f"data/{s}": d for s, d in self.summary.get("data_digests", {}).items()}
        if stamp := self.spec.stamp:
            scores = self.summary.get("command") == "score"
            digests["predictions/prediction_dir" if scores else "weights/ckpt_path"] = stamp
        return Inputs(digests, results_versions=(1,), known_at=self.started)

    def change_inputs(self, job_inputs: Inputs) -> None:
        write_inputs(self.folder, job_inputs)
        self.inputs = job_inputs

    @property
    def replaced(self) -> bool:
        """Whether another folder of its sweep has the same job on the current inputs."""
        return (self.folder / _REPLACED).exists()

    def set_replaced(self, replaced: bool) -> None:
        if replaced != self.replaced:
            mark = self.folder / _REPLACED
            mark.touch() if replaced else mark.unlink()

    def accept_changes_until(self, time: float) -> None:
        self.change_inputs(dataclasses.replace(self.inputs, known_at=time))


def _modified(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except OSError:
        return 0
