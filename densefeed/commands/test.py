"""`command=test` scores trained models on the test split."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from densefeed.commands.report import report_on, run_folders
from densefeed.config.build import build
from densefeed.config.compose import as_plain
from densefeed.datamodules import DataModule
from densefeed.errors import ConfigError, counted, explanation
from densefeed.study import tested_jobs
from densefeed.study.attempt import is_first_rank
from densefeed.study.folder import TEST, TEST_VERSION, StoredJob, write_json
from densefeed.study.identity import targets_of
from densefeed.study.job import Command, Job
from densefeed.study.source_code import code_digests
from densefeed.terminal import say
from densefeed.training.evaluation import evaluate


@dataclass
class Test(Command):
    """Scores `ckpt_path`, or each finished training run in the folders `runs`."""

    runs: Sequence[str] | str = ()
    source_scores: bool | None = None
    runs_model: ClassVar[bool] = True
    logs: ClassVar[bool] = True

    def make_datamodule(self, settings: dict[str, Any], overrides: list[str]) -> DataModule | None:
        return None if self.runs else build(**settings)  # each of the runs has its own data

    def run(self, job: Job) -> None:
        if not self.runs:
            self._score(job)
            return
        if job.config["ckpt_path"] or job.config["init_from"]:
            raise ConfigError("Give command.runs or a checkpoint to test, not both.")
        folders = run_folders(self.runs)
        runs = tested_jobs.trained_jobs(folders)
        tested = kept = 0
        failures: dict[str, Path] = {}  # the first folder with each message
        for run in runs:
            try:
                if self._score_once(job, run):
                    tested += 1
                else:
                    kept += 1
            except Exception as error:  # the other runs can still be tested
                if not (message := explanation(error)):
                    raise
                failures.setdefault(message, run.folder)
        job.summary |= {"tested": tested, "kept": kept}
        if is_first_rank() and (tested or kept):
            say(f"Tested {counted(tested, 'run')}, and kept the scores of {kept}.")
            report_on(folders, job)
        if failures:
            lines = "".join(f"\n{folder}: {message}" for message, folder in failures.items())
            count = f"{len(runs) - tested - kept} of {counted(len(runs), 'run')}"
            raise ConfigError(f"{count} could not be tested.{lines}")

    def _score_once(self, outer: Job, run: StoredJob) -> bool:
        """Write the run's test.json. Returns False if the one that is there is still current."""
        config = tested_jobs.config_for(run)
        settings = as_plain(config)
        code = code_digests(targets_of(settings))  # before the user's code is imported
        dm = build(**settings)
        summary: dict[str, Any] = {"format_version": TEST_VERSION, "command": "test"}
        summary |= tested_jobs.identity(run, config, dm, code)
        if tested_jobs.is_current(run.test, summary):
            return False
        if is_first_rank():
            say(f"\nTesting {settings['ckpt_path']}", "bold")
        summary |= {"overrides": outer.summary["overrides"], "checkpoint": settings["ckpt_path"]}
        with ExitStack() as closing:
            self._score(Job(dm, settings, outer.folder, summary, closing=closing))
        if is_first_rank():
            if earlier := dict(run.test):
                summary["earlier"] = [*earlier.pop("earlier", ()), earlier]
            write_json(run.folder / TEST, summary)
        return True

    def _score(self, job: Job) -> None:
        job.dm.mode = "test"
        job.dm.prepare_data()
        job.dm.catalog.require_scorable("test")
        evaluate(job, "test", self.source_scores)
