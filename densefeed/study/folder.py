"""A run folder: its files, and the job that they describe. Runner and report both use it."""

import dataclasses
import functools
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from densefeed.storage.writing import write_bytes
from densefeed.study import inputs
from densefeed.study.inputs import Inputs
from densefeed.study.records import RECORD, Record, migrated, read_record, read_versioned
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
    folders = {path.parent for path in root.rglob(RECORD)}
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
    def record(self) -> Record:
        """Its settings are empty if the folder's files are damaged."""
        if record := read_record(self.folder):
            return record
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
        if (self.folder / RECORD).exists():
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
        if stamp := self.record.stamp:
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
