"""The jobs that a sweep's folder holds, and the places for new ones."""

import functools
import itertools
import json
import os
import re
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

import yaml
from omegaconf import DictConfig, OmegaConf, read_write

from densefeed.commands.folders import SETTINGS, SUMMARY, finished, resolving
from densefeed.commands.terminal import say
from densefeed.config.compose import HYDRA_ERRORS
from densefeed.config.resolved import job_settings
from densefeed.errors import ConfigError
from densefeed.study.claims import CLAIM, claimed
from densefeed.study.equivalence import effective
from densefeed.study.identity import Settings, same_job
from densefeed.study.inputs import INPUTS, destination, stamp_of_inputs, write_the_same_files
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

    def folders_of(self, jobs: Sequence[tuple[list[str], DictConfig]]) -> list[Path]:
        """Where each job has run before, or else the next free place, which becomes its own."""
        records = [Record(words, _with_inputs(job_settings(config))) for words, config in jobs]
        self._refuse_overwriting(records)
        folders: list[Path] = []
        for wanted, (_, config) in zip(records, jobs, strict=True):
            if not (folder := self._earlier(wanted.settings, taken=folders)):
                folder = self._unfinished(wanted.settings) or self._free_folder(config)
                self._tell_of_sharing(wanted, folder)
                wanted.write(folder)
                self._jobs[folder] = wanted
            folders.append(folder)
        return folders

    def _earlier(self, wanted: Settings, taken: Collection[Path]) -> Path | None:
        """An equivalent job will do, but each of a command's combinations has its own folder."""
        same = (f for f, job in self._jobs.items() if self._is(job, wanted))
        free = (item for item in self._jobs.items() if item[0] not in taken)
        alike = (f for f, job in free if self._is(job, wanted, effective))
        return next(filter(self._has_its_predictions, itertools.chain(same, alike)), None)

    def _unfinished(self, wanted: Settings) -> Path | None:
        """The job that failed on other inputs, as on a folder that lacked a prediction."""
        for folder, job in self._jobs.items():
            if self._is(job, wanted, lambda s: s | {INPUTS: None}):
                with claimed(folder / CLAIM) as idle:
                    if idle and not finished(folder):
                        return folder
        return None

    def _is(
        self, job: Record, wanted: Settings, seen: Callable[[Settings], Settings] = dict
    ) -> bool:
        def today() -> Settings:
            return seen(self._today(*job.overrides))

        return same_job(seen(job.settings), seen(wanted), today, self._swept)

    def _has_its_predictions(self, folder: Path) -> bool:
        """False once those of a finished job have been removed, or replaced by a later job."""
        own = self._jobs[folder].settings
        if not ((place := destination(own)) and finished(folder)):
            return True
        rivals = (f for f, job in self._jobs.items() if write_the_same_files(own, job.settings))
        ends = {f: (f / SUMMARY).stat().st_mtime_ns for f in rivals if finished(f)}
        return os.path.isdir(place) and ends[folder] == max(ends.values())

    def _refuse_overwriting(self, records: Sequence[Record]) -> None:
        writers = [record for record in records if destination(record.settings)]
        for first, second in itertools.combinations(writers, 2):
            clash = write_the_same_files(first.settings, second.settings)
            if clash and not self._is(first, second.settings):
                words = " ".join(w for w in second.overrides if w not in first.overrides)
                raise ConfigError(
                    f"prediction_dir is {destination(first.settings)} in several jobs, so the one"
                    f" with {words} would overwrite another's predictions. Leave it out, for a"
                    " folder in each job's own, or put what is swept in it, as in"
                    " 'prediction_dir=found/${seed}'."
                )

    def _tell_of_sharing(self, wanted: Record, folder: Path) -> None:
        place = destination(wanted.settings)
        others = (f for f, job in self._jobs.items() if destination(job.settings) == place)
        if place and (other := next((f for f in others if f != folder), None)):
            say(
                f"Warning: Job {folder.name} writes to {place}, as job {other.name} does, and"
                " replaces files of the same names.",
                "yellow",
                error=True,
            )

    def _resolve(self, *words: str) -> Settings:
        try:
            return job_settings(self._compose(list(words)))
        except HYDRA_ERRORS:
            return {}

    def _free_folder(self, config: DictConfig) -> Path:
        tried = set()
        while True:
            with read_write(config.hydra):
                config.hydra.job.num = number = next(self._numbers)
                config.hydra.job.id = str(number)
            with resolving(config):
                name = str(config.hydra.sweep.subdir)
            folder = self._root / (f"{name}-{number}" if name in tried else name)
            if not folder.is_file() and all(
                _HALF_WRITTEN.fullmatch(path.name) for path in folder.glob("*")
            ):
                return folder
            tried.add(name)


def _with_inputs(settings: Settings) -> Settings:
    stamp = stamp_of_inputs(settings)
    return settings | {INPUTS: stamp} if stamp else settings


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
