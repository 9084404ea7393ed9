"""Builds the model and the Trainer that a job's settings describe."""

import logging
from pathlib import Path
from typing import Any

from densefeed.catalog.splits import Split
from densefeed.config.objects import build_value, construct, locate
from densefeed.datamodules import DataModule
from densefeed.datamodules.lightning import private_api
from densefeed.datamodules.lightning.packages import Callback, lightning_package
from densefeed.errors import ConfigError, DataError
from densefeed.models.baseline import BaselineModel
from densefeed.study.job import Job
from densefeed.training.generators import seed_generators
from densefeed.training.loggers import make_loggers
from densefeed.training.ranks import with_ranks
from densefeed.training.weights import Weights, require_trained

_DEFAULT_EPOCHS = 8


def make_model(job: Job) -> Any:
    dm = job.dm
    node = dict(job.config["model"])
    dm.prepare_data()
    dm.setup()
    target = node.pop("_target_")
    factory = locate(target, "model") if target else dm.task_object.baseline_model(dm)
    arguments = {name: _argument(dm, name, value) for name, value in node.items()}
    if isinstance(factory, type) and issubclass(factory, BaselineModel):
        arguments["dm"] = dm
    elif arguments.get("lr", 0) is None:  # only baseline models take a null lr
        del arguments["lr"]
    seed_generators(dm.loaders.seed)  # the seed also fixes the initial weights
    model = construct(factory, arguments, "model")
    if not hasattr(model, "training_step"):
        raise ConfigError(
            f"model._target_ is {target}, which does not give a LightningModule. Name a subclass of"
            " that, or a function that returns one."
        )
    # `save_hyperparameters` would pickle the DataModule into each checkpoint.
    for name, value in node.items():
        if value == "dm":
            private_api.forget_hyperparameter(model, name)
    return model


def load_weights(job: Job, model: Any) -> Weights | None:
    """Load the job's checkpoint, if it names one, into a model that will not be trained."""
    if weights := Weights.of(job):
        weights.check_conventions(job.dm, model, trains=False)
        weights.load_early(model)
    return weights


def trained_model(
    job: Job, *, any_samples: bool = False, split: Split = "val"
) -> tuple[Any, list[Any]]:
    """The model to evaluate, and the callback that loads its weights, if it has a checkpoint.

    Samples that the weights were trained on are refused, unless `any_samples` is true.
    """
    if job.dm.splits == ("train", "val"):
        try:
            job.dm.catalog.sources("train")
        except DataError:  # a download may have only its validation part
            job.dm.mode = "val"
    model = make_model(job)
    if not (weights := load_weights(job, model)):
        require_trained(model)
        return model, []
    weights.check_samples(job, trains=False, asked=any_samples, split=split)
    return model, [weights]


def _argument(dm: DataModule, name: str, value: Any) -> Any:
    """Build a model's argument. "dm" is the DataModule, and "dm.num_classes" its attribute."""
    if value == "dm":
        return dm
    if not (isinstance(value, str) and value.startswith("dm.")):
        return build_value(value, (), f"model.{name}")
    try:
        return getattr(dm, value.removeprefix("dm."))
    except AttributeError:
        raise ConfigError(f"model.{name} is {value}, which {dm.task} data does not have.") from None


class ValidateAtLastStep(Callback):
    """Validates when training ends, so that the reported metric is that of the final weights."""

    def on_train_batch_end(self, trainer: Any, *_: Any, **__: Any) -> None:
        if trainer.global_step == trainer.max_steps:
            trainer.should_stop = True  # Lightning validates before it stops on request
        self.on_train_start(trainer)

    def on_train_start(self, trainer: Any, *_: Any) -> None:
        last_epoch = trainer.should_stop or trainer.current_epoch + 1 == trainer.max_epochs
        if last_epoch and trainer.check_val_every_n_epoch:
            trainer.check_val_every_n_epoch = 1


def make_trainer(job: Job, model: Any, callbacks: list[Any], *, logs: bool = False) -> Any:
    """A Trainer from the model's Lightning package. `logger=` is used only if `logs` is true."""
    package = lightning_package(model)
    refuse_double_colon(
        "The run's folder", job.folder, "Choose another hydra.run.dir or hydra.sweep.dir."
    )
    # If both Lightning packages are installed, both log through the one imported last.
    for name in ("pytorch_lightning", "lightning_fabric", "lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    built = {n: build_value(v, (), f"trainer.{n}") for n, v in job.config["trainer"].items()}
    settings = {name: value for name, value in built.items() if value is not None}
    settings = with_ranks(settings, job.dm.num_gpus, package)
    if settings.get("max_steps", -1) == -1:
        settings.setdefault("max_epochs", _DEFAULT_EPOCHS)
    settings["logger"] = make_loggers(job, package, settings.get("logger", True), logs)
    given = settings.get("callbacks", [])
    callbacks = [*(given.values() if isinstance(given, dict) else given), *callbacks]
    # Load the weights first, because a user's callback, such as a moving average, may copy them.
    callbacks.sort(key=lambda callback: not isinstance(callback, Weights))
    has_bar = any(isinstance(c, package.callbacks.ProgressBar) for c in callbacks)
    has_last_epoch = settings.get("max_epochs", -1) != -1
    if settings.get("enable_progress_bar", True) and not (has_bar or has_last_epoch):
        # Lightning's default bar counts towards the last epoch, even where there is none.
        callbacks.append(package.callbacks.TQDMProgressBar())
    settings["callbacks"] = callbacks
    defaults = {
        "default_root_dir": job.folder,
        "enable_model_summary": False,
        "num_sanity_val_steps": 0,
        "enable_checkpointing": any(isinstance(c, package.callbacks.Checkpoint) for c in callbacks),
    }
    try:
        return construct(package.Trainer, defaults | settings, "trainer")
    except ConfigError:
        raise
    except Exception as error:  # Lightning has several types for a wrong argument
        raise ConfigError(f"The trainer settings are refused: {error}") from None


def refuse_double_colon(name: str, path: Path, fix: str) -> None:
    if "::" in str(path):
        raise ConfigError(f"{name} is {path}, but Lightning reads :: as a chain of URLs. {fix}")
