"""Matches the jobs of a sweep to the run folders that exist, and makes folders for new jobs."""

import dataclasses
import functools
import itertools
import os
import re
import shlex
import time
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from omegaconf import DictConfig, read_write

from densefeed.config.compose import HYDRA_ERRORS
from densefeed.errors import ConfigError, counted, some
from densefeed.storage.locks import CLAIM, claimed
from densefeed.study.composing import Composer, resolving
from densefeed.study.digests import Digest
from densefeed.study.folder import INPUTS, JobSpec, StoredJob, job_folders
from densefeed.study.identity import Settings, command_of, effective, same_job
from densefeed.study.inputs import as_harmless, described, harmless_kinds, kind_of, should_agree
from densefeed.terminal import say

_HALF_WRITTEN = re.compile(r"\.[0-9a-f]{32}\.json")
_SAMPLE_SETTINGS = ("dataset", "val_dataset", "mode", "command")


class SweepFolder:
    """A sweep's folder. Lock it during use, so that two commands give a job the same number.

    `current_inputs` returns the current digests of a job's inputs.
    """

    def __init__(
        self, root: Path, composer: Composer, current_inputs: Callable[[JobSpec], dict[str, Digest]]
    ) -> None:
        self._root = root
        self._composer = composer
        self._current_inputs = current_inputs
        self._numbers = itertools.count()
        stored = map(StoredJob, job_folders(root))
        self._jobs = [job for job in stored if job.spec.settings and not job.is_mixed_up]
        # If several stored jobs match, the one that got furthest is chosen.
        self._jobs.sort(key=lambda job: (not job.finished, not job.has_work))
        self._effective = functools.cache(lambda job: effective(job.spec.settings))

    def jobs_for(self, specs: Sequence[JobSpec]) -> list[StoredJob]:
        """For each spec, the stored job that ran on the current inputs, or else a new job."""
        self._refuse_overwriting(specs)
        for wanted in specs:
            if kinds := harmless_kinds(wanted.settings.get("harmless")):
                self._accept_edits(wanted, kinds)
        chosen: list[StoredJob] = []
        stale: dict[tuple[str, ...], list[StoredJob]] = {}
        for wanted in specs:
            same = self._same(wanted)
            earlier = same + self._equivalent(wanted, taken={*chosen, *same})
            changes = {job: self._changes(job, wanted) for job in earlier}
            current = (job for job in earlier if not changes[job] and self._has_predictions(job))
            job = next(current, None) or self._new_job(wanted)
            chosen.append(job)
            for other in earlier:
                if changes[other] and not (other.replaced or job.finished):
                    stale.setdefault(changes[other], []).append(other)
                is_unfinished_copy = other in same and other is not job and not other.finished
                if changes[other] or is_unfinished_copy:
                    other.set_replaced(True)
            job.set_replaced(False)
        for names, jobs in stale.items():
            self._announce_changes(names, jobs)
        return chosen

    def _same(self, wanted: JobSpec) -> list[StoredJob]:
        return [job for job in self._jobs if self._matches(job.spec, wanted)]

    def _matches(self, spec: JobSpec, wanted: JobSpec) -> bool:
        today = functools.partial(self._today, spec, wanted)
        return same_job(spec.settings, wanted.settings, today, wanted.swept)

    def _equivalent(self, wanted: JobSpec, taken: Collection[StoredJob]) -> list[StoredJob]:
        """The stored jobs whose settings differ but have the same effect, except those `taken`."""
        settings = effective(wanted.settings)

        def is_equivalent(job: StoredJob) -> bool:
            today = functools.cache(lambda: effective(self._today(job.spec, wanted)))
            return same_job(self._effective(job), settings, today, wanted.swept)

        return [job for job in self._jobs if job not in taken and is_equivalent(job)]

    def _today(self, spec: JobSpec, wanted: JobSpec) -> Settings:
        """The settings that a stored job's overrides resolve to in this release."""
        if spec.overrides == wanted.overrides:
            return wanted.settings
        try:
            return self._composer.settings(spec.overrides)
        except (*HYDRA_ERRORS, ConfigError):
            return {}

    def _changes(self, job: StoredJob, wanted: JobSpec) -> tuple[str, ...]:
        """The names of the changed inputs. An idle job with no saved work has none."""
        if not (job.has_work or ((job.folder / INPUTS).exists() and _is_running(job))):
            return ()
        return tuple(job.inputs.changed_in(self._current_inputs(wanted)))

    def _accept_edits(self, wanted: JobSpec, kinds: Collection[str]) -> None:
        """Record the latest edits as harmless in every job that read the edited inputs."""
        matching = [job for job in self._same(wanted) if job.has_work]
        if any(job.finished and not self._changes(job, wanted) for job in matching):
            return
        for job in matching:  # for jobs of 0.2.0 and earlier, only the files' times are compared
            changed = set(map(kind_of, self._changes(job, wanted)))
            if job.inputs.known_at is not None and changed and changed.issubset(kinds):
                job.change_inputs(dataclasses.replace(job.inputs, known_at=time.time()))
        jobs = [job for job in self._jobs if job.has_work and job.inputs.known_at is None]
        # Only the edit since the latest job is harmless. Jobs from before other edits stay stale.
        jobs.sort(key=lambda job: (job in matching, job.finished, job.ended), reverse=True)
        for name, now in self._current_inputs(wanted).items():
            if kind_of(name) not in kinds:
                continue
            having = (job for job in jobs if name in job.inputs.digests)
            concerned = (j for j in having if should_agree(name, j.spec.settings, wanted.settings))
            latest = next(concerned, None)
            if latest and (before := latest.inputs.digests[name]) != now.value:
                for job in (latest, *concerned):
                    if job.inputs.digests[name] == before:
                        job.change_inputs(job.inputs.accepting({name: now.value}))
                say(f"The change in {described([name])} is taken as harmless.")

    def _announce_changes(self, names: Sequence[str], jobs: Sequence[StoredJob]) -> None:
        folders = [os.path.relpath(job.folder, self._root) for job in jobs]
        listed = some(folders, most=8)
        say(
            f"There has been a change in {described(names)}, so {counted(len(jobs), 'job')} will"
            f" run again from the start. The earlier work stays in its folders ({listed}), and the"
            " report leaves it out. If the change cannot alter a result, stop this command and add"
            f" {as_harmless(names)}.",
            "yellow",
        )

    def _has_predictions(self, job: StoredJob) -> bool:
        """False if a finished job's predictions were deleted, or overwritten by a later job."""
        settings = job.spec.settings
        output = _prediction_folder(settings)
        if not (output and job.finished):
            return True
        writers = (j for j in self._jobs if _write_the_same_files(settings, j.spec.settings))
        return os.path.isdir(output) and job.ended == max(j.ended for j in writers if j.finished)

    def _refuse_overwriting(self, specs: Sequence[JobSpec]) -> None:
        writers = [spec for spec in specs if _prediction_folder(spec.settings)]
        for first, second in itertools.combinations(writers, 2):
            clash = _write_the_same_files(first.settings, second.settings)
            if clash and not self._matches(first, second):
                differing = shlex.join(w for w in second.overrides if w not in first.overrides)
                raise ConfigError(
                    f"prediction_dir is {_prediction_folder(first.settings)} in several jobs, so"
                    f" the one with {differing} would overwrite another's predictions. Leave it"
                    " out, so that each job writes to its run folder, or add the swept setting, as"
                    " in 'prediction_dir=found/${seed}'."
                )

    def _new_job(self, wanted: JobSpec) -> StoredJob:
        folder = self._free_folder(self._composer.config(wanted.overrides))
        output = _prediction_folder(wanted.settings)
        others = (job for job in self._jobs if _prediction_folder(job.spec.settings) == output)
        if output and (other := next(others, None)):
            say(
                f"Warning: Job {folder.name} writes to {output}, as job {other.folder.name} does,"
                " and replaces files of the same names.",
                "yellow",
                error=True,
            )
        wanted.write(folder)
        job = StoredJob(folder)
        self._jobs.append(job)
        return job

    def _free_folder(self, config: DictConfig) -> Path:
        """The first empty folder that `hydra.sweep.subdir` gives, as the job number counts up."""
        tried = set()
        while True:
            with read_write(config.hydra):
                config.hydra.job.num = number = next(self._numbers)
                config.hydra.job.id = str(number)
            with resolving(config):
                name = str(config.hydra.sweep.subdir)
            folder = self._root / (f"{name}-{number}" if name in tried else name)
            is_empty = all(_HALF_WRITTEN.fullmatch(path.name) for path in folder.glob("*"))
            if is_empty and not folder.is_file():
                return folder
            tried.add(name)


def _is_running(job: StoredJob) -> bool:
    with claimed(job.folder / CLAIM) as idle:
        return not idle


def _prediction_folder(settings: Settings) -> str | None:
    """The folder that a `predict` job writes to. None if it depends on the run folder or time."""
    folder = settings.get("prediction_dir")
    if command_of(settings) != "predict" or not folder or "${" in str(folder):
        return None
    return os.path.abspath(os.path.expanduser(str(folder)))


def _write_the_same_files(first: Settings, second: Settings) -> bool:
    """Whether two jobs write the same files. Jobs on different samples may share a folder."""
    names = (name for name in first | second if name.split(".")[0] in _SAMPLE_SETTINGS)
    folder = _prediction_folder(first)
    shared = folder is not None and folder == _prediction_folder(second)
    return shared and all(first.get(name) == second.get(name) for name in names)
