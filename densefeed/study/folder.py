"""The files in a run folder, as the runner and the report read them."""

import dataclasses
import functools
import hashlib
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

JOB_FILE = "job.json"
SUMMARY = "summary.json"
FAILURE = "failure.json"
INPUTS = "inputs.json"
TEST = "test.json"
SETTINGS = ".hydra"
OVERRIDES = Path(SETTINGS, "overrides.yaml")
CONFIG = Path(SETTINGS, "config.yaml")
CHECKPOINT = Path("checkpoints", "last.ckpt")
BEST_CHECKPOINT = Path("checkpoints", "best.ckpt")
JOB_FILE_VERSION = 2
SUMMARY_VERSION = 1
TEST_VERSION = 1
# These values of a summary's "error" are part of its format. They mark a job that did not crash.
INTERRUPTED = "The run was interrupted."
NO_SUMMARY = "The job ended with no summary."

_REPLACED = ".replaced"


@dataclass(frozen=True)
class JobSpec:
    """The contents of `job.json`, which says which job owns a run folder.

    Attributes:
        settings: The values that `overrides` resolved to.
        swept: The settings that the job's command swept over.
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
        write_json(folder / JOB_FILE, stored)


def write_json(path: Path, contents: dict[str, Any]) -> None:
    """Write standard JSON. Arrays become lists, and NaN and infinity become null."""
    text = json.dumps(contents, default=lambda x: x.tolist() if hasattr(x, "tolist") else str(x))
    finite = json.loads(text, parse_constant=lambda _: None)
    write_bytes(path, json.dumps(finite, indent=2).encode())


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    """Read a JSON file that has a `format_version`. Empty if the file is absent or damaged."""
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
        overrides = list(stored["overrides"])
        settings = normalized(dict(stored["settings"]))
        if stored["format_version"] == 1:
            return _migrated(overrides, settings, stored["slurm_job"])
        return JobSpec(overrides, settings, stored["slurm_job"], stored["swept"])
    except (ValueError, KeyError, TypeError):
        return None


def _migrated(overrides: list[str], settings: Settings, slurm_job: str | None = None) -> JobSpec:
    """The spec of a job from release 0.2.0 or earlier, or of one that has only Hydra's files."""
    settings = dict(settings)
    stamp = settings.pop("inputs", None)
    if not any(item.lstrip("+").startswith("worker_type=") for item in overrides):
        settings.pop("worker_type", None)  # its default has changed
    # Those releases did not store what was swept. Sweeps of `inspect` often vary speed settings.
    inspects = command_of(settings) == "inspect"
    return JobSpec(overrides, settings, slurm_job, SPEED_SETTINGS if inspects else (), stamp)


def finished(folder: Path) -> dict[str, Any] | None:
    """The summary of the run in `folder`, or None unless the run succeeded."""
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
    write_json(folder / INPUTS, job_inputs.as_json())


@dataclass(eq=False)
class StoredJob:
    """The job in a run folder of any release. Each file is read when it is first needed."""

    folder: Path

    @functools.cached_property
    def overrides(self) -> list[str]:
        """The overrides of the job's latest attempt."""
        overrides = read_yaml(self.folder / OVERRIDES)
        return list(map(str, overrides)) if isinstance(overrides, list) else []

    @functools.cached_property
    def spec(self) -> JobSpec:
        """The job's spec. Its settings are empty if the folder's files are damaged."""
        if spec := read_spec(self.folder):
            return spec
        return _migrated(self.overrides, read_settings(self.folder / CONFIG))

    @functools.cached_property
    def summary(self) -> dict[str, Any]:
        """The job's `summary.json`, or a failed status that says why it cannot be used."""
        path, error = self.folder / SUMMARY, NO_SUMMARY
        try:
            summary = json.loads(path.read_bytes())
            if not isinstance(summary, dict) or "status" not in summary:
                raise ValueError
            if summary.get("format_version", 1) > SUMMARY_VERSION:
                error = f"{path} is from a later densefeed. Upgrade to read it."
            # A summary older than the job's start is stale, unless its overrides match. Copying a
            # folder changes its file times.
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
    def summary_digest(self) -> str:
        """Identifies the job's result. It changes if the job is continued or run again."""
        return hashlib.blake2b(json.dumps(self.summary).encode(), digest_size=8).hexdigest()

    @functools.cached_property
    def test(self) -> dict[str, Any]:
        """The summary of the job's test. Empty if its current result has not been tested."""
        stored = read_versioned(self.folder / TEST, TEST_VERSION)
        return stored if stored.get("summary_digest") == self.summary_digest else {}

    @property
    def has_work(self) -> bool:
        return self.finished or (self.folder / CHECKPOINT).exists()

    @property
    def is_mixed_up(self) -> bool:
        """Whether two different jobs have used the folder, which release 0.1.0 allowed."""
        if (self.folder / JOB_FILE).exists():
            return False
        summary = finished(self.folder) or self.summary
        if "overrides" not in summary:  # the job was killed before it wrote a summary
            return False
        # `fit` adds "splits" to its summary before it trains. A job that failed earlier than that
        # has saved nothing, so a checkpoint in its folder is another job's.
        never_trained = summary["status"] != "ok" and "splits" not in summary
        has_foreign_checkpoint = never_trained and (self.folder / CHECKPOINT).exists()
        return has_foreign_checkpoint or summary["overrides"] != self.overrides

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
        # Releases up to 0.2.0 kept their digests in the summary and in job.json.
        by_split = self.summary.get("data_digests", {})
        digests = {f"data/{split}": digest for split, digest in by_split.items()}
        if stamp := self.spec.stamp:
            scores = self.summary.get("command") == "score"
            digests["predictions/prediction_dir" if scores else "weights/ckpt_path"] = stamp
        return Inputs(digests, results_versions=(1,), known_at=self.started)

    def change_inputs(self, job_inputs: Inputs) -> None:
        write_inputs(self.folder, job_inputs)
        self.inputs = job_inputs

    @property
    def replaced(self) -> bool:
        """Whether the sweep has run this job again in another folder, on the current inputs."""
        return (self.folder / _REPLACED).exists()

    def set_replaced(self, replaced: bool) -> None:
        if replaced and not self.replaced:
            (self.folder / _REPLACED).touch()
        elif self.replaced and not replaced:
            (self.folder / _REPLACED).unlink()


def file_version(path: Path) -> tuple[int, int] | None:
    """A value that changes whenever the file is replaced. None if the file is absent."""
    return (path.stat().st_ino, path.stat().st_mtime_ns) if path.exists() else None


def _modified(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except OSError:
        return 0
