"""`command=validate` scores a trained model on the validation data."""

from dataclasses import dataclass
from typing import ClassVar

from densefeed.study.job import Command, Job
from densefeed.training.evaluation import evaluate


@dataclass
class Validate(Command):
    source_scores: bool | None = None
    runs_model: ClassVar[bool] = True
    logs: ClassVar[bool] = True

    def run(self, job: Job) -> None:
        job.dm.catalog.sources("val")  # reports a fault in the data before the model is built
        evaluate(job, "val", self.source_scores)
