"""`command=fit`, `validate` and `predict`."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from densefeed.commands.inspect import Inspect
from densefeed.datamodules import PredictionWriter
from densefeed.errors import ConfigError, DataError, override, warn
from densefeed.settings import Count
from densefeed.study import sigterm
from densefeed.study.job import Command, Job, is_first_rank
from densefeed.study.protection import CHECKPOINT, finished
from densefeed.study.records import RECORD
from densefeed.study.report.curves import carry_over_logs, read_curves
from densefeed.terminal import say
from densefeed.training import assembly
from densefeed.training.checkpoints import Checkpointer, outcome_of
from densefeed.training.generators import KeepGenerators
from densefeed.training.inference import view_callbacks
from densefeed.training.loggers import log_start
from densefeed.training.ranks import RankTerminated, launch
from densefeed.training.results import record_scores, source_scoring
from densefeed.training.weights import (
    KeepRun,
    Weights,
    checkpoint_path,
    read_checkpoint,
    require_trained,
)


@dataclass
class Fit(Command):
    """Trains, keeps `checkpoints/last.ckpt`, and reports the last validation's metric."""

    checkpoint_every: Count | None = None
    source_scores: bool | None = None
    saves_on_sigterm: ClassVar[bool] = True
    runs_model: ClassVar[bool] = True
    logs: ClassVar[bool] = True

    def run(self, job: Job) -> None:
        job.dm.catalog.sources("train")  # a mode without them is refused before anything starts
        settings = job.config
        if job.resumes:
            own = {"ckpt_path": str(job.folder / CHECKPOINT), "init_from": None}
            job = dataclasses.replace(job, config=settings | own)
        resumed = checkpoint_path(job, "ckpt_path")
        checkpoint = _checkpoint_to_write(job, resumed)
        model = assembly.make_model(job)
        start = Weights.of(job)
        callbacks = [KeepGenerators(job.dm.loaders.seed), assembly.ValidateAtLastStep()]
        if start:
            start.load_early(model)
            if not resumed:  # a resumed run hears of changes from the DataModule
                start.check_conventions(job.dm, model, trains=True)
            start.check_samples(job, trains=True)
            callbacks.append(start)
        callbacks.append(KeepRun(job, start))
        callbacks += view_callbacks(job) + source_scoring(job, model, self.source_scores)
        trainer = assembly.make_trainer(job, model, callbacks, logs=True)
        saver = Checkpointer(checkpoint, self.checkpoint_every)
        trainer.callbacks.append(saver)  # last, and whatever enable_checkpointing says
        if is_first_rank():
            stand_in = assembly.stand_in(job.dm, trainer)
            Inspect(samples=2).survey(dataclasses.replace(job, dm=stand_in))
            if resumed:
                carry_over_logs(resumed.parent.parent, job.folder)
            if job.resumes:
                say(f"Resuming from {resumed}")
            elif (job.folder / CHECKPOINT).exists():  # which is about to be another run's
                (job.folder / RECORD).unlink(missing_ok=True)
        log_start(dataclasses.replace(job, config=settings), trainer)

        stale = _stamp(checkpoint)

        def latest() -> Path | None:
            return checkpoint if _stamp(checkpoint) != stale else resumed

        first_step = assembly.saved_step(resumed)
        logged, ended = outcome_of(read_checkpoint(checkpoint)) if job.resumes else ({}, False)
        try:
            with sigterm.handled(saver.ask_to_stop):
                try:
                    if not ended:
                        launch(trainer, "fit", model, datamodule=job.dm, ckpt_path=resumed)
                except RankTerminated:  # started again, the ranks take one step and save
                    saver.ask_to_stop()
                    launch(trainer, "fit", model, datamodule=job.dm, ckpt_path=latest())
        except KeyboardInterrupt:
            none = "No checkpoint was due yet. To save more often, set command.checkpoint_every."
            advice = f"Resume with {override('ckpt_path', latest())}" if latest() else none
            if is_first_rank():
                say(f"\nInterrupted. {advice}", error=True)
            job.summary["checkpoint"] = latest()
            raise
        # A spawned run's step shows only in its checkpoint, which another node may not see.
        trained = trainer.global_step > first_step or assembly.saved_step(latest()) > first_step
        if resumed and not (ended or trained or trainer.callback_metrics):
            if not job.resumes:
                warn(
                    f"{resumed} has already reached the last step, so nothing was trained. Raise"
                    " trainer.max_epochs or trainer.max_steps, or fine-tune with init_from."
                )
            if "val" in job.dm.splits:
                launch(trainer, "validate", model, datamodule=job.dm, verbose=False)
        trainer.callback_metrics.update(logged | trainer.callback_metrics)
        job.summary["checkpoint"] = str(latest())
        record_scores(job, model, trainer)
        job.summary["curves"] = read_curves(job.folder)
        if is_first_rank() and checkpoint == latest() and checkpoint.exists():
            job.summary["checkpoint"] = str(checkpoint.replace(job.folder / CHECKPOINT))


def _checkpoint_to_write(job: Job, resumed: Path | None) -> Path:
    """A finished run keeps its checkpoint until the run that continues it has ended well too."""
    last, done = job.folder / CHECKPOINT, finished(job.folder)
    if resumed:
        assembly.refuse_chained("ckpt_path", resumed, "Rename it, or give a link to it.")
    its_own = resumed and resumed.resolve().is_relative_to(job.folder.resolve())
    if last.exists() and not (its_own if done else resumed):
        raise ConfigError(
            f"{job.folder} holds an earlier run. Resume it with {override('ckpt_path', last)} or"
            " choose another hydra.run.dir or hydra.sweep.dir."
        )
    return last.with_stem("continued") if done else last


def _stamp(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_ino, path.stat().st_mtime_ns) if path.exists() else None


def _trained_model(job: Job, *, any_samples: bool = False) -> tuple[Any, list[Any]]:
    """The model, and the callback that gives it its weights."""
    _do_without_training_data(job)
    model = assembly.make_model(job, trained=True)
    if not (weights := Weights.of(job)):
        require_trained(model)
        return model, []
    weights.check_samples(job, trains=False, asked=any_samples)
    return model, [weights]


def _do_without_training_data(job: Job) -> None:
    """A download may have only its validation part."""
    if job.dm.splits == ("train", "val"):
        try:
            job.dm.catalog.sources("train")
        except DataError:
            job.dm.mode = "val"


@dataclass
class Validate(Command):
    source_scores: bool | None = None
    runs_model: ClassVar[bool] = True
    logs: ClassVar[bool] = True

    def run(self, job: Job) -> None:
        job.dm.catalog.sources("val")
        model, callbacks = _trained_model(job)
        callbacks += view_callbacks(job) + source_scoring(job, model, self.source_scores)
        trainer = assembly.make_trainer(job, model, callbacks, logs=True)
        log_start(job, trainer)
        launch(trainer, "validate", model, datamodule=job.dm, verbose=False)
        record_scores(job, model, trainer)


@dataclass
class Predict(Command):
    """Writes predictions for the validation data, or with `mode=test` for the test set."""

    submission: bool = False
    runs_model: ClassVar[bool] = True

    def run(self, job: Job) -> None:
        folder = Path(job.dm.prediction_dir or job.folder / "predictions").expanduser()
        job.dm.catalog.sources("val" if "val" in job.dm.splits else "test")
        model, callbacks = _trained_model(job, any_samples=job.dm.mode == "val_notrain")
        writer = PredictionWriter(folder, submission=self.submission)
        trainer = assembly.make_trainer(job, model, [*callbacks, *view_callbacks(job), writer])
        launch(trainer, "predict", model, datamodule=job.dm, return_predictions=False)
        job.summary["predictions"] = str(folder)
        if is_first_rank():
            say(f"Predictions are in {folder}")
