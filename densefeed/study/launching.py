"""Wraps Hydra's launcher, so that a sweep launches only its unfinished jobs."""

import functools
import math
import os
import re
import shutil
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Quote, QuotedString
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus
from hydra.plugins.sweeper import Sweeper
from omegaconf import DictConfig, OmegaConf

from densefeed.config.compose import as_plain
from densefeed.config.overrides import prepare
from densefeed.errors import ConfigError, DataError, counted
from densefeed.storage.locks import CLAIM, claimed
from densefeed.study import design, sigterm
from densefeed.study.attempt import BUSY, is_search, waiting_for
from densefeed.study.composing import Composer
from densefeed.study.digests import Digest, FileDigests
from densefeed.study.folder import SETTINGS, JobSpec, StoredJob, finished
from densefeed.study.identity import command_of, targets_of
from densefeed.study.inputs import RESULTS_VERSION, data_settings
from densefeed.study.metric import metric_of, reporting
from densefeed.study.protection import resolving
from densefeed.study.source_code import code_digests
from densefeed.study.sweep import SweepReport
from densefeed.study.sweep_folder import SweepFolder
from densefeed.terminal import say, with_progress

_NUMBERING = ".numbering"
_JOBS_WITH_PROGRESS = 20


@contextmanager
def skipping_finished_jobs() -> Iterator[None]:
    """Patch Hydra to wrap its launcher. It has no hook between the sweeper and the launcher."""
    original: Any = Plugins.instantiate_launcher
    validate = Sweeper.validate_batch_is_legal

    def wrapped(plugins: Plugins, **parts: Any) -> Any:
        return _Launcher(original(plugins, **parts), parts["hydra_context"], parts["config"])

    Plugins.instantiate_launcher = wrapped  # type: ignore[method-assign, assignment]
    # This check composes every job, which is slow. `launch` finds the same mistakes.
    Sweeper.validate_batch_is_legal = lambda *_: None  # type: ignore[method-assign]
    try:
        yield
    finally:
        Plugins.instantiate_launcher = original  # type: ignore[method-assign]
        Sweeper.validate_batch_is_legal = validate  # type: ignore[method-assign]


class _Launcher:
    def __init__(self, launcher: Any, context: Any, config: DictConfig) -> None:
        self._launcher = launcher
        self._loader = context.config_loader
        self._config = config
        self._root = Path(os.path.abspath(config.hydra.sweep.dir))
        self._composer = Composer(self._compose)

    def launch(self, batch: Sequence[Sequence[str]], initial_job_idx: int) -> list[JobReturn]:
        asked: Iterable[Sequence[str]] = batch
        if len(batch) >= _JOBS_WITH_PROGRESS:
            say(f"Checking which of {len(batch):,} jobs are left to do.")
            asked = with_progress(batch, len(batch), "Reading their settings")
        specs: list[JobSpec] = []
        designs = []
        for each in asked:
            expanded, balanced_steps = self._expanded(list(each))
            if balanced_steps:
                designs.append((slice(len(specs), len(specs) + len(expanded)), balanced_steps))
            for overrides in expanded:
                settings = self._composer.settings(overrides)
                specs.append(JobSpec(overrides, settings, swept=SweepReport.swept))
        with claimed(self._root / _NUMBERING, lambda: True):
            sweep = SweepFolder(self._root, self._composer, _CurrentInputs(self._composer))
            jobs = sweep.jobs_for(specs)
            for block, steps in designs:
                design.mark([job.folder for job in jobs[block]], steps)
        _announce_kept_jobs(list(dict.fromkeys(jobs)))
        folders = [job.folder for job in jobs]
        SweepReport.asked |= set(folders)
        left = {folder: spec.overrides for folder, spec in zip(folders, specs, strict=True)}
        while left := {folder: left[folder] for folder in left if not finished(folder)}:
            left = self._run(left)
            for folder in left:  # another command is running these jobs, and may yet be killed
                with claimed(folder / CLAIM, waiting_for(folder)):
                    pass
        return [self._result(*pair) for pair in zip(folders, specs, strict=True)]

    def _compose(self, overrides: list[str]) -> DictConfig:
        config: DictConfig = self._loader.load_sweep_config(self._config, overrides)
        return config

    def _expanded(self, overrides: list[str]) -> tuple[list[list[str]], list[str]]:
        """The jobs that `without` stands for, and the steps of their design if it is balanced."""
        without = self._composer.settings(overrides).get("without")
        if without not in (["each"], ["balanced"]):
            return [overrides], []
        if is_search(self._config.hydra):
            raise ConfigError(
                f"without={without[0]} cannot be used in a search. Search over"
                " without=null,NAME,..."
            )
        steps = self._active_steps(overrides)
        balanced = without == ["balanced"]
        recipes = design.recipes(steps) if balanced else [[], *([step] for step in steps)]
        choices = prepare(f"without={_as_value(recipe)}" for recipe in recipes)
        matches = (i for i, item in enumerate(overrides) if re.match(r"\+*without=", item))
        position = next(matches, len(overrides))
        jobs = [[*overrides[:position], choice, *overrides[position + 1 :]] for choice in choices]
        return jobs, steps if balanced else []

    def _active_steps(self, overrides: list[str]) -> list[str]:
        from densefeed.config.build import build  # imported late, since it imports torch
        from densefeed.config.without import active_steps

        config = self._compose(overrides)
        config.without = None
        try:
            with resolving(config):
                return active_steps(build(**as_plain(_without_hydra(config))))
        except (ConfigError, DataError):  # the full recipe's job reports the error
            return []

    def _run(self, jobs: dict[Path, list[str]]) -> dict[Path, list[str]]:
        """Launch the jobs, and return those that another command was running."""
        batch = [jobs[folder] + self._folder_overrides(folder) for folder in jobs]
        try:
            results = self._launcher.launch(batch, initial_job_idx=0)
        except RuntimeError as error:
            if type(self._launcher).__name__ == "SlurmLauncher" and not shutil.which("srun"):
                raise ConfigError(
                    "Slurm's srun is not on this machine. Try hydra/launcher=submitit_local."
                ) from None
            if not type(error).__module__.startswith("submitit"):
                raise
            SweepReport.write()
            raise ConfigError(
                f"The launcher has lost a job: {str(error).strip()}\nOthers may still be running."
                " Run the same command again to continue."
            ) from None
        busy = [folder for folder, r in zip(jobs, results, strict=True) if r.return_value == BUSY]
        return {} if sigterm.received else {folder: jobs[folder] for folder in busy}

    def _folder_overrides(self, folder: Path) -> list[str]:
        subdir = os.path.relpath(folder, self._root).replace("${", r"\${")
        overrides = [f"hydra.sweep.subdir={QuotedString(subdir, Quote.single).with_quotes()}"]
        if self._config.hydra.output_subdir == SETTINGS:  # the job writes it after locking
            overrides.append("hydra.output_subdir=null")
        return overrides

    def _result(self, folder: Path, spec: JobSpec) -> JobReturn:
        summary = finished(folder)
        hydra = self._config.hydra
        metric = spec.settings.get("metric")  # a kept job may have reported another metric
        value: float | None = math.nan
        if summary and (not metric or metric in summary.get("metrics", {})):
            summary = reporting(summary, metric)
            value = metric_of(summary)
            if is_search(hydra) and spec.settings.get("better") is None:
                _check_direction(summary, hydra.sweeper.get("direction"))
        if is_search(hydra) and (value is None or math.isnan(value)):  # Optuna stops at a NaN
            value = -math.inf if "maximize" in str(hydra.sweeper.get("direction")) else math.inf
        result = JobReturn(spec.overrides, status=JobStatus.COMPLETED)
        result.return_value = value
        return result


class _CurrentInputs:
    """Computes the digests of a job's inputs. Inputs that several jobs share are read once."""

    def __init__(self, composer: Composer) -> None:
        self._composer = composer
        self._code = functools.cache(code_digests)
        self._data: dict[str, dict[str, Digest]] = {}
        self._digests: FileDigests | None = None

    def __call__(self, job: JobSpec) -> dict[str, Digest]:
        code = self._code(tuple(targets_of(job.settings)))  # before the code is imported
        if not self._digests:
            say("Checking whether the data, weights or code have changed.")
        from densefeed.study import job_inputs

        self._digests = self._digests or job_inputs.file_digests(job.settings)
        key = repr([command_of(job.settings), data_settings(job.settings)])
        if key not in self._data:
            self._data[key] = self._data_digests(job, self._digests)
        return self._data[key] | job_inputs.evaluated_digests(job.settings, self._digests) | code

    def _data_digests(self, job: JobSpec, digests: FileDigests) -> dict[str, Digest]:
        from densefeed.config.build import build
        from densefeed.study.job_inputs import data_digests

        config = self._composer.config(job.overrides)
        try:
            with resolving(config), warnings.catch_warnings(action="ignore"):  # jobs warn later
                dm = build(**as_plain(_without_hydra(config)))
                return data_digests(dm, command_of(job.settings), digests)
        except Exception as error:  # a cluster's login node may lack the data, or a user's package
            say(f"The data cannot be checked here, so finished jobs are kept: {error}", "yellow")
            return {}


def _as_value(steps: Sequence[str]) -> str:
    if len(steps) > 1:
        return f"[{','.join(steps)}]"
    return steps[0] if steps else "null"


def _announce_kept_jobs(jobs: Sequence[StoredJob]) -> None:
    if kept := sum(job.finished for job in jobs):
        say(f"{kept} of {len(jobs)} jobs have finished, and are kept.")
    begun = (job for job in jobs if job.has_work)
    if older := sum(job.inputs.results_versions != (RESULTS_VERSION,) for job in begun):
        say(
            f"An earlier release of densefeed ran {counted(older, 'job')}, in whole or in part."
            " Results have been corrected since, so the report does not compare old jobs with new"
            " ones, and leaves out a variant's old jobs once it has a new one. To run them all with"
            " this release, choose another hydra.sweep.dir.",
            "yellow",
        )


def _check_direction(summary: dict[str, Any], direction: object) -> None:
    metric = summary.get("metric", {})
    right = {"higher": "maximize", "lower": "minimize"}.get(metric.get("better"))
    if right and direction and right not in str(direction):
        raise ConfigError(
            f"For {metric['name']}, {metric['better']} is better, but the search goes the other"
            f" way. Set hydra.sweeper.direction={right}. To search for the worst, set better too."
        )


def _without_hydra(config: DictConfig) -> DictConfig:
    """The config without the `hydra` node, which only a running job can resolve."""
    return OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
