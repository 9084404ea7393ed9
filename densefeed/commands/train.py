"""`command=fit`, `validate` and `predict`."""

import dataclasses
import multiprocessing
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch.multiprocessing.spawn import ProcessRaisedException

from densefeed.commands import assembly
from densefeed.commands.inspect import Inspect
from densefeed.commands.job import Command, Job, is_first_rank
from densefeed.commands.terminal import say, show_table
from densefeed.datamodules import DataModule, PredictionWriter
from densefeed.errors import ConfigError, DataError, suggest, warn
from densefeed.loading.cache import Cache
from densefeed.models.probe import Probe
from densefeed.reports.curves import carry_over_logs, read_curves
from densefeed.settings import Count


@dataclass
class Fit(Command):
    """Trains, keeps `checkpoints/last.ckpt`, and reports the last validation's metric."""

    checkpoint_every: Count | None = None

    def run(self, job: Job) -> None:
        job.dm._sources("train")  # a mode without them is refused before anything starts
        checkpoint = job.folder / "checkpoints" / "last.ckpt"
        resumed = assembly.checkpoint_path(job, "ckpt_path")
        if checkpoint.exists() and not resumed:
            raise ConfigError(
                f"{job.folder} holds an earlier run. Resume it with ckpt_path={checkpoint}, or"
                " choose another hydra.run.dir."
            )
        model = assembly.make_model(job)
        saver = assembly.Checkpointer(checkpoint, self.checkpoint_every)
        trainer = assembly.make_trainer(job, model, [saver, assembly.ValidateAtLastStep()])
        if is_first_rank():
            stand_in = assembly.stand_in(job.dm, trainer)
            Inspect(samples=2).survey(dataclasses.replace(job, dm=stand_in))
            if resumed:
                carry_over_logs(resumed.parent.parent, job.folder)

        def latest() -> Path | None:
            return checkpoint if checkpoint.exists() else resumed

        first_step = assembly.saved_step(resumed)
        try:
            _launch(trainer.fit, model, datamodule=job.dm, ckpt_path=resumed)
        except KeyboardInterrupt:
            none = "No checkpoint was due yet; see command.checkpoint_every."
            advice = f"Resume with ckpt_path={latest()}" if latest() else none
            say(f"\nInterrupted. {advice}", error=True)
            raise
        # A spawned run's step shows only in its checkpoint, which another node may not see.
        trained = trainer.global_step > first_step or assembly.saved_step(latest()) > first_step
        if resumed and not (trained or trainer.callback_metrics):
            warn(
                f"{resumed} has already reached the last step, so nothing was trained. Raise"
                " trainer.max_epochs or trainer.max_steps, or fine-tune with init_from."
            )
            if "val" in job.dm.splits:
                _launch(trainer.validate, model, datamodule=job.dm, verbose=False)
        job.summary["checkpoint"] = str(latest())
        _report(job, model, trainer)
        job.summary["curves"] = read_curves(job.folder)


@dataclass
class Validate(Command):
    def run(self, job: Job) -> None:
        job.dm._sources("val")
        model = assembly.make_model(job, trained=True)
        trainer = assembly.make_trainer(job, model, [])
        _launch(trainer.validate, model, datamodule=job.dm, verbose=False)
        _report(job, model, trainer)


@dataclass
class Predict(Command):
    """Writes predictions for the validation data, or with `mode=test` for the test set."""

    submission: bool = False

    def run(self, job: Job) -> None:
        folder = Path(job.dm.prediction_dir or job.folder / "predictions").expanduser()
        job.dm._sources("val" if "val" in job.dm.splits else "test")
        model = assembly.make_model(job, trained=True)
        writer = PredictionWriter(folder, submission=self.submission)
        trainer = assembly.make_trainer(job, model, [writer])
        _launch(trainer.predict, model, datamodule=job.dm, return_predictions=False)
        job.summary["predictions"] = str(folder)
        say(f"Predictions are in {folder}")


def _launch(action: Any, model: Any, **arguments: Any) -> None:
    if multiprocessing.get_start_method(allow_none=True) == "loky":
        # joblib's workers pass their start method on to children, which don't know it.
        multiprocessing.set_start_method("spawn", force=True)
    try:
        action(model, **arguments)
    except SystemExit:  # how Lightning ends on Ctrl-C, and on SIGTERM with the status 0
        raise KeyboardInterrupt from None
    except ProcessRaisedException as error:  # a rank's error arrives as the text of its traceback
        ours = re.findall(r"^densefeed\.\w+\.(\w+): (.*)", str(error), re.MULTILINE | re.DOTALL)
        if not ours:
            raise
        raise (DataError if ours[-1][0] == "DataError" else ConfigError)(
            ours[-1][1].strip()
        ) from None


def _report(job: Job, model: Any, trainer: Any) -> None:
    logged = {name: float(value) for name, value in trainer.callback_metrics.items()}
    job.summary["metrics"] = logged
    if logged and is_first_rank():
        show_table(
            "Logged at the end", ("name", "value"), [(n, f"{v:.4f}") for n, v in logged.items()]
        )
    name = job.config["metric"] or getattr(model, "metric_name", None)
    if name in logged:
        job.summary["metric"] = {"name": name, "value": logged[name]}
        job.summary["scored_on"] = _scored_on(job.dm) if "val" in job.dm.splits else []
        if isinstance(model, Probe) and str(name).startswith(model.metric_name):
            rising = model.new_metric().higher_is_better
            job.summary["metric"]["better"] = "higher" if rising else "lower"
    elif job.config["metric"]:
        raise ConfigError(f"metric is {name}, which the model did not log. {suggest(name, logged)}")
    elif name is None:
        warn("The run has no metric. Set metric=NAME, or give the model a metric_name attribute.")
    else:
        warn(f"The run has no metric: {name} was not logged, as happens with no validation data.")


def _scored_on(dm: DataModule) -> list[str]:
    """Each validation set, and what the steps make of its first sample."""
    described = []
    for source in dm._sources("val"):
        steps = {}
        if not source.series:
            sample = source.pipeline.read(source.index[0], Cache())
            steps = source.pipeline.draw(sample, None).params
        changes = [f"{name} {params}" for name, params in steps.items() if params and name != "pad"]
        described.append(", ".join([f"{source.size} samples {source.index.digest()}", *changes]))
    return described
