"""`job.json` records which job owns a run folder. It is written before the job starts."""

import dataclasses
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from densefeed.errors import ConfigError
from densefeed.storage.writing import write_bytes
from densefeed.study.identity import SPEED_SETTINGS, Settings, command_of, in_one_spelling

FORMAT_VERSION = 2
RECORD = "job.json"


@dataclass(frozen=True)
class Record:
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
        stored = {"format_version": FORMAT_VERSION} | dataclasses.asdict(self)
        del stored["stamp"]
        write_bytes(folder / RECORD, json.dumps(stored, indent=2).encode())


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    """A JSON file of ours. It is empty if the file is absent or damaged."""
    try:
        stored: dict[str, Any] = json.loads(path.read_bytes())
        if stored["format_version"] <= newest:
            return stored
    except (OSError, ValueError, KeyError, TypeError):
        return {}
    raise ConfigError(f"{path} is from a later densefeed. Upgrade, or choose another folder.")


def read_record(folder: Path) -> Record | None:
    stored = read_versioned(folder / RECORD, FORMAT_VERSION)
    try:
        words, settings = list(stored["overrides"]), in_one_spelling(dict(stored["settings"]))
        if stored["format_version"] == 1:
            return migrated(words, settings, stored["slurm_job"])
        return Record(words, settings, stored["slurm_job"], stored["swept"])
    except (ValueError, KeyError, TypeError):
        return None


def migrated(words: list[str], settings: Settings, slurm_job: str | None = None) -> Record:
    """The record of a job that 0.2.0 or an earlier release ran, or that has only Hydra's files."""
    settings = dict(settings)
    stamp = settings.pop("inputs", None)
    if not any(word.lstrip("+").startswith("worker_type=") for word in words):
        settings.pop("worker_type", None)  # its default has changed
    # These releases did not record what was swept, and a sweep of `inspect` is often over speed.
    inspects = command_of(settings) == "inspect"
    return Record(words, settings, slurm_job, SPEED_SETTINGS if inspects else (), stamp)
