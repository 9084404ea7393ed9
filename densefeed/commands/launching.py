"""Stands between any sweeper and any launcher, so that only what is left to do is launched."""

import math
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Quote, QuotedString
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus
from omegaconf import DictConfig

from densefeed.commands import sigterm
from densefeed.commands.attempt import BUSY, is_search, metric_of, waiting_for
from densefeed.commands.folders import SETTINGS, finished, resolving
from densefeed.commands.roster import Roster
from densefeed.commands.sweep import SweepReport
from densefeed.commands.terminal import say
from densefeed.config.compose import as_plain
from densefeed.config.overrides import prepare
from densefeed.config.resolved import job_settings
from densefeed.errors import ConfigError, DataError
from densefeed.study.claims import CLAIM, claimed
from densefeed.study.reported import reporting

_NUMBERING = ".numbering"


@contextmanager
def carrying_on() -> Iterator[None]:
    """Hydra has no hook between the two, and takes launchers only from its own namespace."""
    plain: Any = Plugins.instantiate_launcher

    def wrapped(plugins: Plugins, **parts: Any) -> Any:
        return _Launcher(plain(plugins, **parts), parts["hydra_context"], parts["config"])

    Plugins.instantiate_launcher = wrapped  # type: ignore[method-assign, assignment]
    try:
        yield
    finally:
        Plugins.instantiate_launcher = plain  # type: ignore[method-assign]


class _Launcher:
    def __init__(self, launcher: Any, context: Any, config: DictConfig) -> None:
        self._launcher, self._loader, self._config = launcher, context.config_loader, config
        self._root = Path(os.path.abspath(config.hydra.sweep.dir))

    def launch(self, batch: Sequence[Sequence[str]], initial_job_idx: int) -> list[JobReturn]:
        jobs = [job for words in batch for job in self._expanded(list(words))]
        with claimed(self._root / _NUMBERING, lambda: True):
            roster = Roster(self._root, self._compose, SweepReport.swept)
            folders = roster.folders_of(jobs)
        SweepReport.asked |= set(folders)
        left = {folder: words for folder, (words, _) in zip(folders, jobs, strict=True)}
        if kept := sum(bool(finished(folder)) for folder in left):
            say(f"{kept} of {len(left)} jobs have finished, and are kept.")
        while left := {folder: words for folder, words in left.items() if not finished(folder)}:
            left = self._run(left)
            for folder in left:  # another command has these, and may be killed yet
                with claimed(folder / CLAIM, waiting_for(folder)):
                    pass
        return [self._result(folder, *job) for folder, job in zip(folders, jobs, strict=True)]

    def _compose(self, words: list[str]) -> DictConfig:
        config: DictConfig = self._loader.load_sweep_config(self._config, words)
        return config

    def _expanded(self, words: list[str]) -> list[tuple[list[str], DictConfig]]:
        """The job, or under `without=each` the full recipe and then that less each step."""
        config = self._compose(words)
        if config._get_node("without") != "each":
            return [(words, config)]
        if is_search(self._config.hydra):
            raise ConfigError(
                "without=each makes several jobs of one trial. Search over without=null,NAME,..."
            )
        from densefeed.config.build import build  # here, since these import torch
        from densefeed.config.without import active_steps

        config.without = None
        try:
            with resolving(config):
                steps = active_steps(build(**as_plain(_task_part(config))))
        except (ConfigError, DataError):  # the full recipe's job will say what is wrong
            steps = []
        place = next((i for i, w in enumerate(words) if re.match(r"\+*without=", w)), len(words))
        choices = prepare(f"without={name}" for name in ["null", *steps])
        variants = [[*words[:place], choice, *words[place + 1 :]] for choice in choices]
        return [(variant, self._compose(variant)) for variant in variants]

    def _run(self, jobs: dict[Path, list[str]]) -> dict[Path, list[str]]:
        """Launch the jobs, and return those that another command was running."""
        batch = [[*words, *self._placing(folder)] for folder, words in jobs.items()]
        try:
            results = self._launcher.launch(batch, initial_job_idx=0)
        except RuntimeError as error:
            if not type(error).__module__.startswith("submitit"):
                raise
            SweepReport.write()
            raise ConfigError(
                f"The launcher has lost a job: {str(error).strip()}\nOthers may still be running."
                " Run the same command again to carry on."
            ) from None
        busy = [folder for folder, r in zip(jobs, results, strict=True) if r.return_value == BUSY]
        return {} if sigterm.received else {folder: jobs[folder] for folder in busy}

    def _placing(self, folder: Path) -> list[str]:
        subdir = os.path.relpath(folder, self._root).replace("${", r"\${")
        words = [f"hydra.sweep.subdir={QuotedString(subdir, Quote.single).with_quotes()}"]
        if self._config.hydra.output_subdir == SETTINGS:  # the job writes it, once it has its claim
            words.append("hydra.output_subdir=null")
        return words

    def _result(self, folder: Path, words: list[str], config: DictConfig) -> JobReturn:
        summary, hydra = finished(folder), self._config.hydra
        metric = job_settings(config).get("metric")  # a kept job may have reported another
        has_it = summary and (not metric or metric in summary.get("metrics", {}))
        value = metric_of(reporting(summary, metric)) if summary and has_it else math.nan
        if is_search(hydra) and (value is None or math.isnan(value)):  # Optuna would stop at it
            value = -math.inf if "maximize" in str(hydra.sweeper.get("direction")) else math.inf
        return JobReturn(words, status=JobStatus.COMPLETED, _return_value=value)


def _task_part(config: DictConfig) -> DictConfig:
    """Without Hydra's own settings, which only a running job can resolve."""
    return DictConfig({key: value for key, value in config.items_ex(False) if key != "hydra"})
