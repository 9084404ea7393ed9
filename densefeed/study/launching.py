"""Runs a sweep: launches only its unfinished jobs, and then writes its report."""

import functools
import math
import os
import re
import shutil
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus
from hydra.experimental.callback import Callback
from hydra.plugins.sweeper import Sweeper
from omegaconf import DictConfig, OmegaConf

from densefeed.config.compose import as_plain
from densefeed.config.overrides import prepare
from densefeed.errors import ConfigError, DataError, counted
from densefeed.storage.locks import CLAIM, claimed
from densefeed.study import design, sigterm
from densefeed.study.attempt import BUSY, is_search, waiting_for
from densefeed.study.composing import Composer, resolving
from densefeed.study.digests import Digest, FileDigests
from densefeed.study.folder import SETTINGS, JobSpec, StoredJob, finished
from densefeed.study.identity import command_of, targets_of
from densefeed.study.inputs import RESULTS_VERSION, data_settings
from densefeed.study.metric import metric_of, with_metric
from densefeed.study.report.page import publish
from densefeed.study.report.results import Results
from densefeed.study.source_code import code_digests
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


class SweepReport(Callback):
    """Writes a sweep's report when the sweep ends."""

    problem: ClassVar[str | None] = None
    """Why the sweep failed, if it did. A Hydra callback cannot fail a run, so `main` reads this."""

    folder: ClassVar[Path | None] = None
    swept: ClassVar[list[str]] = []
    asked: ClassVar[set[Path]] = set()
    """The folders of this command's jobs. The report covers those of earlier commands too."""

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        SweepReport.folder, SweepReport.asked = Path(config.hydra.sweep.dir), set()
        hydra: Any = OmegaConf.to_container(config.hydra)
        listed = [f"{key}={value}" for key, value in (hydra["sweeper"].get("params") or {}).items()]
        overrides = OverridesParser.create().parse_overrides(listed + hydra["overrides"]["task"])
        SweepReport.swept = [o.get_key_element() for o in overrides if o.is_sweep_override()]

    def on_multirun_end(self, config: DictConfig, **kwargs: Any) -> None:
        self.write()

    @classmethod
    def write(cls) -> None:
        """Report on the jobs so far."""
        if not (folder := cls.folder):
            return
        SweepReport.problem = "The sweep's report could not be written."
        results = Results(folder, swept=cls.swept)
        publish(results, folder)
        SweepReport.problem = next(iter(results.problems), None)
        if failed := sum(not finished(job) for job in cls.asked):
            SweepReport.problem = f"{failed} of {len(cls.asked)} jobs failed."


class _Launcher:
    """Finds or makes a folder for each job, and passes the unfinished jobs to the real launcher."""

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
        # Run the unfinished jobs. Wait for any that another command holds, and then look again.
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
        from densefeed.config.without import active_steps  # imported late, since it imports torch

        config = self._compose(overrides)
        config.without = None
        try:
            return active_steps(_datamodule(config))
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
        """The job's metric for the sweeper. In a search, a failed job gets the worst value."""
        summary = finished(folder)
        hydra = self._config.hydra
        metric = spec.settings.get("metric")  # a kept job may have reported another metric
        value: float | None = math.nan
        if summary and (not metric or metric in summary.get("metrics", {})):
            summary = with_metric(summary, metric)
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
        from densefeed.study import job_inputs  # imported late, since it imports torch

        self._digests = self._digests or job_inputs.file_digests(job.settings)
        command = command_of(job.settings)
        key = repr([command, data_settings(job.settings)])
        if key not in self._data:
            config = self._composer.config(job.overrides)
            self._data[key] = {}
            try:
                with warnings.catch_warnings(action="ignore"):  # the jobs give these warnings
                    dm = _datamodule(config)
                    self._data[key] = job_inputs.data_digests(dm, command, self._digests)
            except Exception as error:  # a login node may lack the data, or a user's package
                message = f"The data cannot be checked here, so finished jobs are kept: {error}"
                say(message, "yellow")
        return self._data[key] | job_inputs.evaluated_digests(job.settings, self._digests) | code


def _as_value(steps: Sequence[str]) -> str:
    """The value of `without` that leaves out `steps`."""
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


def _datamodule(config: DictConfig) -> Any:
    """Build the DataModule of a job that has not started."""
    from densefeed.config.build import build  # imported late, since it imports torch

    # Only a running job can resolve Hydra's own settings.
    names = [str(key) for key in config if key != "hydra"]
    with resolving(config):
        return build(**as_plain(OmegaConf.masked_copy(config, names)))
