"""The jobs that a sweep's folder holds, and the places for new ones."""

import functools
import itertools
import json
import re
from collections.abc import Callable, Collection
from pathlib import Path

import yaml
from omegaconf import DictConfig, OmegaConf, read_write

from densefeed.commands.folders import SETTINGS, SUMMARY, finished, resolving
from densefeed.config.compose import HYDRA_ERRORS
from densefeed.config.resolved import job_settings
from densefeed.study.identity import Settings, same_job
from densefeed.study.records import RECORD, Record, read_record

_HALF_WRITTEN = re.compile(r"\.[0-9a-f]{32}\.json")


class Roster:
    """Use it under a claim on the folder, so that two commands give a job one number."""

    def __init__(
        self, root: Path, compose: Callable[[list[str]], DictConfig], swept: Collection[str]
    ) -> None:
        self._root, self._compose, self._swept = root, compose, swept
        self._numbers = itertools.count()
        self._today = functools.cache(self._resolve)
        folders = {path.parent for path in root.rglob(RECORD)}
        folders |= {path.parent.parent for path in root.rglob(f"{SETTINGS}/overrides.yaml")}
        ordered = sorted(folders, key=lambda f: (not finished(f), len(str(f)), f))
        self._jobs = {f: job for f in ordered if (job := read_record(f) or _from_hydras_files(f))}

    def folder_of(self, words: list[str], config: DictConfig) -> Path:
        """Where the job has run before, or else the next free place, which becomes its own."""
        wanted = Record(words, job_settings(config))
        for folder, job in self._jobs.items():
            today = functools.partial(self._today, *job.overrides)
            if same_job(job.settings, wanted.settings, today, self._swept):
                return folder
        folder = self._free_folder(config)
        wanted.write(folder)
        self._jobs[folder] = wanted
        return folder

    def _resolve(self, *words: str) -> Settings:
        try:
            return job_settings(self._compose(list(words)))
        except HYDRA_ERRORS:
            return {}

    def _free_folder(self, config: DictConfig) -> Path:
        tried = set()
        while True:
            with read_write(config.hydra):
                config.hydra.job.id = config.hydra.job.num = number = next(self._numbers)
            with resolving(config):
                name = str(config.hydra.sweep.subdir)
            folder = self._root / (f"{name}-{number}" if name in tried else name)
            if not folder.is_file() and all(
                _HALF_WRITTEN.fullmatch(path.name) for path in folder.glob("*")
            ):
                return folder
            tried.add(name)


def _from_hydras_files(folder: Path) -> Record | None:
    """A job that has no record. A folder that two jobs have used is neither's."""
    try:
        words = yaml.safe_load((folder / SETTINGS / "overrides.yaml").read_bytes())
        config = OmegaConf.load(folder / SETTINGS / "config.yaml")
        has_summary = (folder / SUMMARY).exists()
        summary = json.loads((folder / SUMMARY).read_bytes()) if has_summary else {}
    except (OSError, ValueError, yaml.YAMLError):
        return None
    if not (isinstance(words, list) and isinstance(config, DictConfig) and config):
        return None
    if summary.get("overrides", words) != words or "holds an earlier run" in str(
        summary.get("error")
    ):
        return None
    return Record(words, job_settings(config))
