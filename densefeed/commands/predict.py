"""`command=predict` saves a trained model's predictions."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from densefeed.datamodules import DataModule, PredictionWriter
from densefeed.study.attempt import is_first_rank
from densefeed.study.job import Command, Job
from densefeed.terminal import say
from densefeed.training import assembly
from densefeed.training.bare_inputs import datamodule_to_predict
from densefeed.training.inference import inference_callbacks
from densefeed.training.ranks import launch


@dataclass
class Predict(Command):
    """Writes predictions for the validation data, or with `mode=test` for the test set.

    If `dataset.root` is a bare folder of inputs or a single file, it predicts on all of that, with
    the checkpoint's classes, statistics and validation steps.
    """

    submission: bool = False
    runs_model: ClassVar[bool] = True

    def make_datamodule(self, settings: dict[str, Any], overrides: list[str]) -> DataModule:
        return datamodule_to_predict(settings, overrides)

    def run(self, job: Job) -> None:
        folder = Path(job.dm.prediction_dir or job.folder / "predictions").expanduser()
        job.dm.catalog.sources("val" if "val" in job.dm.splits else "test")
        model, callbacks = assembly.trained_model(job, any_samples=job.dm.mode == "val_notrain")
        writer = PredictionWriter(folder, submission=self.submission)
        trainer = assembly.make_trainer(job, model, [*callbacks, *inference_callbacks(job), writer])
        launch(trainer, "predict", model, datamodule=job.dm, return_predictions=False)
        job.summary["predictions"] = str(folder)
        if is_first_rank():
            say(f"Predictions are in {folder}")
