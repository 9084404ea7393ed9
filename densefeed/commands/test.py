"""`command=test` scores trained models on the test split."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, ClassVar

from densefeed.commands.report import report_on, run_folders
from densefeed.config.build import build
from densefeed.config.compose import as_plain
from densefeed.errors import ConfigError, counted, explanation
from densefeed.storage.writing import write_bytes
from densefeed.study import tested_jobs
from densefeed.study.attempt import is_first_rank
from densefeed.study.folder import TEST, TEST_VERSION, StoredJob
from densefeed.study.identity import targets_of
from densefeed.study.job import Command, Job, as_json
from densefeed.study.source_code import code_digests
from densefeed.terminal import say
from densefeed.training import assembly
from densefeed.training.inference import inference_callbacks
from densefeed.training.loggers import log_start
from densefeed.training.ranks import launch
from densefeed.training.results import record_scores, source_scoring
from densefeed.training.testing import ensure_test_step


@dataclass
class Test(Command):
    """Scores `ckpt_path`, or each finished training run in the folders `runs`."""

    runs: Sequence[str] | str = ()
    source_scores: bool | None = None
    runs_model: ClassVar[bool] = True
    logs: ClassVar[bool] = True

    @property
    def uses_data(self) -> bool:
        return not self.runs  # each run has its own

    def run(self, job: Job) -> None:
        if not self.runs:
            self._score(job)
            return
        if job.config["ckpt_path"] or job.config["init_from"]:
            raise ConfigError("Give command.runs or a checkpoint to test, not both.")
        folders = run_folders(self.runs)
        runs = tested_jobs.trained_jobs(folders)
        failures, scored = {}, 0
        for run in runs:
            try:
                scored += self._score_once(job, run)
            except Exception as error:  # the other runs can still be tested
                if not (message := explanation(error)):
                    raise
                failures[run.folder] = message
        job.summary |= {"tested": scored, "kept": len(runs) - scored - len(failures)}
        if is_first_rank() and len(failures) < len(runs):
            say(f"Tested {counted(scored, 'run')}, and kept the scores of {job.summary['kept']}.")
            report_on(folders, job)
        if failures:
            reasons = {message: folder for folder, message in reversed(failures.items())}
            lines = (f"\n{folder}: {message}" for message, folder in reversed(reasons.items()))
            count = f"{len(failures)} of {counted(len(runs), 'run')}"
            raise ConfigError(f"{count} could not be tested.{''.join(lines)}")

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
            job = Job(dm, settings, outer.folder, summary, closing=closing)
            self._score(job)
        if is_first_rank():
            if earlier := dict(run.test):
                summary["earlier"] = [*earlier.pop("earlier", ()), earlier]
            write_bytes(run.folder / TEST, as_json(summary))
        return True

    def _score(self, job: Job) -> None:
        job.dm.mode = "test"
        job.dm.prepare_data()
        job.dm.catalog.require_scorable("test")
        model, callbacks = assembly.trained_model(job, split="test")
        ensure_test_step(model)
        callbacks += inference_callbacks(job) + source_scoring(job, model, self.source_scores)
        trainer = assembly.make_trainer(job, model, callbacks, logs=True)
        log_start(job, trainer)
        launch(trainer, "test", model, datamodule=job.dm, verbose=False)
        record_scores(job, model, trainer)
