"""`job.json`, which says whose a folder is from before its job has started."""

import dataclasses
import json
import os
from dataclasses import dataclass
from pathlib import Path

from densefeed.errors import ConfigError
from densefeed.storage.writing import write_bytes
from densefeed.study.identity import Settings

FORMAT_VERSION = 1
RECORD = "job.json"


@dataclass(frozen=True)
class Record:
    """A job's words, what they resolved to, and the Slurm job that it was made in."""

    overrides: list[str]
    settings: Settings
    slurm_job: str | None = dataclasses.field(default_factory=lambda: os.getenv("SLURM_JOB_ID"))

    def write(self, folder: Path) -> None:
        stored = {"format_version": FORMAT_VERSION} | dataclasses.asdict(self)
        write_bytes(folder / RECORD, json.dumps(stored, indent=2).encode())


def read_record(folder: Path) -> Record | None:
    try:
        stored = json.loads((folder / RECORD).read_bytes())
        if stored["format_version"] <= FORMAT_VERSION:
            return Record(list(stored["overrides"]), dict(stored["settings"]), stored["slurm_job"])
    except (OSError, ValueError, KeyError, TypeError):
        return None
    raise ConfigError(
        f"{folder / RECORD} is from a later densefeed. Upgrade, or choose another folder."
    )
