"""Scores a trained model on the validation split or on the test split."""

import functools
from typing import Any

from densefeed.catalog.splits import Split
from densefeed.errors import ConfigError
from densefeed.study.job import Job
from densefeed.study.metric import as_test
from densefeed.training import assembly
from densefeed.training.inference import inference_callbacks
from densefeed.training.loggers import log_start
from densefeed.training.ranks import launch
from densefeed.training.results import record_scores, source_scoring

_HOOKS = (
    *("{}_step", "on_{}_start", "on_{}_end", "on_{}_epoch_start", "on_{}_epoch_end"),
    *("on_{}_batch_start", "on_{}_batch_end", "on_{}_model_eval"),
)


def evaluate(job: Job, split: Split, source_scores: bool | None) -> None:
    """Run the model on `split`, and add its scores to the job's summary."""
    model, callbacks = assembly.trained_model(job, split=split)
    if split == "test":
        ensure_test_step(model)
    callbacks += inference_callbacks(job) + source_scoring(job, model, source_scores)
    trainer = assembly.make_trainer(job, model, callbacks, logs=True)
    log_start(job, trainer)
    action = "test" if split == "test" else "validate"
    launch(trainer, action, model, datamodule=job.dm, verbose=False)
    record_scores(job, model, trainer)


def ensure_test_step(model: Any) -> None:
    """Give a model without a `test_step` its validation hooks, and log their values as test/..."""
    if _defines(model, "test_step"):
        return
    if not _defines(model, "validation_step"):
        raise ConfigError(
            f"{type(model).__name__} cannot be tested. Give it a test_step or a validation_step."
        )
    for hook in _HOOKS:
        if not _defines(model, hook.format("test")):
            setattr(model, hook.format("test"), getattr(model, hook.format("validation")))
    model.log = functools.partial(_log_as_test, model)


def _defines(model: Any, hook: str) -> bool:
    """Whether the model overrides Lightning's default for `hook`."""
    package = getattr(getattr(model, hook), "__module__", "").partition(".")[0]
    return package not in ("lightning", "pytorch_lightning")


def _log_as_test(model: Any, name: str, *args: Any, **kwargs: Any) -> None:
    type(model).log(model, as_test(name), *args, **kwargs)
