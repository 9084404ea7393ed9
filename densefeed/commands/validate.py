"""`command=validate` scores a trained model on the validation data."""

from dataclasses import dataclass
from typing import ClassVar

from densefeed.study.job import Command, Job
from densefeed.training import assembly
from densefeed.training.inference import inference_callbacks
from densefeed.training.loggers import log_start
from densefeed.training.ranks import launch
from densefeed.training.results import record_scores, source_scoring


@dataclass
class Validate(Command):
    source_scores: bool | None = None
    runs_model: ClassVar[bool] = True
    logs: ClassVar[bool] = True

    def run(self, job: Job) -> None:
        job.dm.catalog.sources("val")
        model, callbacks = assembly.trained_model(job)
        callbacks += inference_callbacks(job) + source_scoring(job, model, self.source_scores)
        trainer = assembly.make_trainer(job, model, callbacks, logs=True)
        log_start(job, trainer)
        launch(trainer, "validate", model, datamodule=job.dm, verbose=False)
        record_scores(job, model, trainer)
