"""`command=fit` trains a model."""

import copy
import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

from densefeed.commands.inspect import Inspect
from densefeed.errors import ConfigError, override, warn
from densefeed.settings import Count
from densefeed.study import sigterm
from densefeed.study.attempt import is_first_rank
from densefeed.study.folder import BEST_CHECKPOINT, CHECKPOINT, JOB_FILE, file_version, finished
from densefeed.study.job import Command, Job
from densefeed.terminal import say
from densefeed.training import assembly
from densefeed.training.best import CONTINUED_BEST, BestCheckpointer, best_saved_as, carry_over_best
from densefeed.training.checkpoints import Checkpointer, outcome_of
from densefeed.training.generators import SaveGenerators
from densefeed.training.inference import inference_callbacks
from densefeed.training.loggers import carry_over_logs, log_start, read_curves
from densefeed.training.ranks import RankTerminated, launch
from densefeed.training.results import record_scores, source_scoring
from densefeed.training.weights import SaveRunDetails, Weights, checkpoint_path, read_checkpoint


@dataclass
class Fit(Command):
    """Trains, keeps `checkpoints/last.ckpt`, and reports the last or the best validation.

    Attributes:
        skip_mismatched: Whether `init_from` leaves out the tensors whose shape differs from the
            model's, such as a head for other classes. A warning names them.
    """

    checkpoint_every: Count | None = None
    keep: Literal["best", "last"] | None = None
    source_scores: bool | None = None
    skip_mismatched: bool | None = None
    saves_on_sigterm: ClassVar[bool] = True
    runs_model: ClassVar[bool] = True
    logs: ClassVar[bool] = True

    def run(self, job: Job) -> None:
        job.dm.catalog.sources("train")  # fails early if the mode has no training data
        if self.keep == "best" and "val" not in job.dm.splits:
            raise ConfigError(
                f"command.keep=best needs validation data, but mode={job.dm.mode} has none. Set"
                " mode=train_with_val, or command.keep=last."
            )
        if self.skip_mismatched and not job.config["init_from"]:
            warn("command.skip_mismatched has no effect without init_from.")
        settings = job.config
        if job.resumes:
            resume = {"ckpt_path": str(job.folder / CHECKPOINT), "init_from": None}
            job = dataclasses.replace(job, config=settings | resume)
        resumed = checkpoint_path(job, "ckpt_path")
        checkpoint = _checkpoint_to_write(job, resumed)
        model = assembly.make_model(job)
        start = Weights.of(job, bool(self.skip_mismatched))
        callbacks = [SaveGenerators(job.dm.loaders.seed), assembly.ValidateAtLastStep()]
        if start:
            start.load_early(model)
            if not resumed:  # on a resume, the DataModule reports changes itself
                start.check_conventions(job.dm, model, trains=True)
            start.check_samples(job, trains=True)
            callbacks.append(start)
        callbacks.append(SaveRunDetails(job, start))
        callbacks += inference_callbacks(job) + source_scoring(job, model, self.source_scores)
        trainer = assembly.make_trainer(job, model, callbacks, logs=True)
        saver = Checkpointer(checkpoint, self.checkpoint_every)
        best = None
        if self.keep != "last" and "val" in job.dm.splits:
            continues = checkpoint != job.folder / CHECKPOINT
            best = checkpoint.with_name(CONTINUED_BEST if continues else BEST_CHECKPOINT.name)
            always = self.keep == "best"
            saver = BestCheckpointer(checkpoint, self.checkpoint_every, best, job, always=always)
        trainer.callbacks.append(saver)  # it runs last, and ignores enable_checkpointing
        if is_first_rank():
            _prepare_folder(job, trainer, resumed, best)
        log_start(dataclasses.replace(job, config=settings), trainer)

        latest = _train(job, model, trainer, saver, resumed)
        job.summary["checkpoint"] = str(latest)
        if best and is_first_rank():
            self._restore_best(job, model, trainer, best)
        record_scores(job, model, trainer)
        job.summary["curves"] = read_curves(job.folder)
        # If this run continued a finished one, its checkpoints may now replace that run's.
        if is_first_rank() and checkpoint == latest and checkpoint.exists():
            job.summary["checkpoint"] = str(checkpoint.replace(job.folder / CHECKPOINT))
        if best and "best" in job.summary:
            job.summary["best"]["checkpoint"] = str(best.replace(job.folder / BEST_CHECKPOINT))

    def _restore_best(self, job: Job, model: Any, trainer: Any, path: Path) -> None:
        """Give the model the best validation's weights, and the Trainer its logged values."""
        if not (best := best_saved_as(path)):
            if self.keep:
                warn("No validation gave a finite metric, so the run reports its last epoch.")
            return
        job.summary["best"] = best
        Weights("The best checkpoint", path, {}, {}).load_early(model)
        trainer.callback_metrics.clear()
        trainer.callback_metrics.update(outcome_of(read_checkpoint(path))[0])


def _prepare_folder(job: Job, trainer: Any, resumed: Path | None, best: Path | None) -> None:
    """Draw the preview, and bring over the logs and the best checkpoint of a resumed run."""
    dm = copy.copy(job.dm)  # the ranks have not started, so this process loads the global batch
    dm.num_gpus = dm.num_gpus or trainer.num_devices * trainer.num_nodes
    Inspect(samples=2).survey(dataclasses.replace(job, dm=dm))
    if resumed:
        carry_over_logs(resumed.parent.parent, job.folder)
    if best:
        carry_over_best(resumed, best, same_job=job.resumes)
    if job.resumes:
        say(f"Resuming from {resumed}")
    elif (job.folder / CHECKPOINT).exists():  # this run will replace that job's work
        (job.folder / JOB_FILE).unlink(missing_ok=True)


def _train(
    job: Job, model: Any, trainer: Any, saver: Checkpointer, resumed: Path | None
) -> Path | None:
    """Train to the last step, and return the latest checkpoint."""
    before = file_version(saver.path)

    def latest() -> Path | None:
        return saver.path if file_version(saver.path) != before else resumed

    first_step = _saved_step(resumed)
    logged, ended = outcome_of(read_checkpoint(saver.path)) if job.resumes else ({}, False)
    try:
        with sigterm.handled(saver.ask_to_stop):
            try:
                if not ended:
                    launch(trainer, "fit", model, datamodule=job.dm, ckpt_path=resumed)
            except RankTerminated:  # start the ranks again, to take one step and save
                saver.ask_to_stop()
                launch(trainer, "fit", model, datamodule=job.dm, ckpt_path=latest())
    except KeyboardInterrupt:
        advice = "No checkpoint was due yet. To save more often, set command.checkpoint_every."
        if latest():
            advice = f"Resume with {override('ckpt_path', latest())}"
        if is_first_rank():
            say(f"\nInterrupted. {advice}", error=True)
        job.summary["checkpoint"] = latest()
        raise
    # Spawned ranks report their step only in the checkpoint, which other nodes may not see.
    trained = trainer.global_step > first_step or _saved_step(latest()) > first_step
    if resumed and not (ended or trained or trainer.callback_metrics):
        if not job.resumes:
            warn(
                f"{resumed} has already reached the last step, so nothing was trained. Raise"
                " trainer.max_epochs or trainer.max_steps, or fine-tune with init_from."
            )
        if "val" in job.dm.splits:
            launch(trainer, "validate", model, datamodule=job.dm, verbose=False)
    trainer.callback_metrics.update(logged | trainer.callback_metrics)
    return latest()


def _saved_step(checkpoint: Path | None) -> int:
    return int(read_checkpoint(checkpoint).get("global_step", 0)) if checkpoint else 0


def _checkpoint_to_write(job: Job, resumed: Path | None) -> Path:
    """The path to save to. A finished run's checkpoint stays until its continuation succeeds."""
    last = job.folder / CHECKPOINT
    done = finished(job.folder)
    if resumed:
        assembly.refuse_double_colon("ckpt_path", resumed, "Rename it, or give a link to it.")
    resumes_this_run = resumed and resumed.resolve().is_relative_to(job.folder.resolve())
    # Any resumed run may replace an unfinished run's checkpoint, but not a finished run's.
    may_replace = resumes_this_run if done else resumed
    if last.exists() and not may_replace:
        raise ConfigError(
            f"{job.folder} holds an earlier run. Resume it with {override('ckpt_path', last)} or"
            " choose another hydra.run.dir or hydra.sweep.dir."
        )
    return last.with_stem("continued") if done else last
