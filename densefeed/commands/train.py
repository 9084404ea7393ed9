"""`command=fit`, `validate` and `predict`."""

import csv
import dataclasses
import multiprocessing
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.multiprocessing.spawn import ProcessRaisedException

from densefeed.commands import assembly
from densefeed.commands.inspect import Inspect
from densefeed.commands.job import Command, Job, is_first_rank
from densefeed.commands.terminal import say, show_table
from densefeed.datamodules import PredictionWriter
from densefeed.errors import ConfigError, DataError, suggest, warn
from densefeed.settings import Count

_MOST_CURVE_POINTS = 200


@dataclass
class Fit(Command):
    """Trains, keeps `checkpoints/last.ckpt`, and reports the last validation's metric."""

    checkpoint_every: Count | None = None

    def run(self, job: Job) -> None:
        job.dm._sources("train")  # a mode without them is refused before anything starts
        model = assembly.make_model(job)
        checkpoint = job.folder / "checkpoints" / "last.ckpt"
        saver = assembly.Checkpointer(checkpoint, self.checkpoint_every)
        trainer = assembly.make_trainer(job, model, [saver, assembly.ValidateAtLastStep()])
        resumed = assembly.checkpoint_path(job, "ckpt_path")
        if is_first_rank():
            Inspect(samples=2).survey(
                dataclasses.replace(job, dm=assembly.stand_in(job.dm, trainer))
            )
        _launch(trainer.fit, model, datamodule=job.dm, ckpt_path=resumed)
        job.summary["checkpoint"] = str(checkpoint)
        _report(job, model, trainer)
        job.summary["curves"] = _curves(job.folder / "logs" / "metrics.csv")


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
    elif job.config["metric"]:
        raise ConfigError(f"metric is {name}, which the model did not log. {suggest(name, logged)}")
    elif name is None:
        warn("The run has no metric. Set metric=NAME, or give the model a metric_name attribute.")
    else:
        warn(f"The run has no metric: {name} was not logged, as happens with no validation data.")


def _curves(log: Path) -> dict[str, list[list[float]]]:
    """Each logged value as [step, value] pairs, thinned by averaging."""
    series: dict[str, list[list[float]]] = {}
    if log.exists():
        with log.open(newline="", encoding="utf-8") as file:
            for row in csv.DictReader(file):
                for name, value in row.items():
                    if value and name not in ("epoch", "step"):
                        series.setdefault(name, []).append([float(row["step"]), float(value)])
    return {
        name: [
            run.mean(0).tolist()
            for run in torch.tensor(points).tensor_split(min(len(points), _MOST_CURVE_POINTS))
        ]
        for name, points in series.items()
    }
