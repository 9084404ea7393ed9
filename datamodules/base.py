"""The DataModule that every dataset extends: loaders, ranks and saved state."""

import contextlib
import dataclasses
import functools
import operator
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import torch

from densefeed.datamodules.lightning.buffers import ShareBuffers
from densefeed.datamodules.lightning.consumer import current_consumer
from densefeed.datamodules.run_settings import RUN_SETTINGS
from densefeed.datamodules.selection import Selection
from densefeed.datamodules.splits import Split
from densefeed.errors import ConfigError, warn
from densefeed.loading.batches import BatchMaker
from densefeed.loading.cache import Cache, MemoryCache
from densefeed.loading.consumer import Consumer
from densefeed.loading.derived import cache_folder
from densefeed.loading.disk_cache import DiskCache
from densefeed.loading.loader import Loader, TrainingLoader
from densefeed.loading.loaders import Loaders
from densefeed.loading.order import TrainingOrder
from densefeed.loading.place import Place
from densefeed.loading.workers import Workers
from densefeed.samples import Batch
from densefeed.settings import Count, Expect, Location, Natural, Positive, check_fields
from densefeed.transforms.step import Params

_WorkerCount = Annotated[int, Expect("a whole number from 0 to 1024", lambda n: 0 <= n <= 1024)]
_DEFAULT_CACHE_GB = {"memory": 8.0, "disk": 100.0}


@dataclass(frozen=True)
class Replay:
    """A training sample, made again.

    Attributes:
        params: For each of its views, the steps that took place and the values that they drew.
        batch: A batch of this sample alone, as a loader yields it.
    """

    id: str
    epoch: int
    position: int
    params: list[dict[str, Params]]
    batch: Batch


@dataclass(kw_only=True, eq=False)
class DataModule(Selection):
    """Sources in, batches out. docs/settings.md describes each setting."""

    batch_size: Count | None = None
    global_batch_size: Count | None = None
    eval_batch_size: Count | None = None
    num_gpus: Natural | None = None
    num_augments: Count = 1
    steps_per_epoch: Count | None = None
    seed: Natural = 0
    restart_data: bool = False
    num_workers: _WorkerCount | None = None
    worker_type: Literal["thread", "process"] = "thread"
    prefetch_mb: Positive = 512
    pin_memory: bool | None = None
    cache: Literal["none", "memory", "disk"] = "none"
    cache_dir: Location | None = None
    cache_max_gb: Positive | None = None
    prediction_dir: Location | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._submitted: dict[Path, str] = {}
        self._place = Place()

    def __setattr__(self, name: str, value: Any) -> None:
        """A setting that is changed later is checked too, and holds for the loaders made next."""
        if name == "trainer" and value is not None:
            self._place.feed(value)
        if name not in self.__dataclass_fields__ or "_place" not in vars(self) or _settling(self):
            return super().__setattr__(name, value)
        before = dict(vars(self))
        try:
            super().__setattr__(name, value)
            if name in RUN_SETTINGS and name != "mode":
                check_fields(self)
                for stale in ("loaders", *("_cache",) * name.startswith("cache")):
                    vars(self).pop(stale, None)
            else:
                for stale in list(vars(self)):
                    if isinstance(getattr(type(self), stale, None), functools.cached_property):
                        del vars(self)[stale]
                vars(self).pop("_places", None)
                self.__post_init__()
                vars(self).update(_place=before["_place"], _trainer=before["_trainer"])
        except BaseException:
            vars(self).clear()
            vars(self).update(before)
            raise
        return None

    @functools.cached_property
    def loaders(self) -> Loaders:
        fields = [field.name for field in dataclasses.fields(Loaders)]
        settings = {name: getattr(self, name) for name in fields[fields.index("batch_size") :]}
        return Loaders(
            sources=self._sources,
            splits=self.splits,
            host=self,
            consumer=self._consumer,
            place=self._place,
            cache=self._cache,
            **settings,
        )

    def _consumer(self) -> Consumer:
        return current_consumer(self.trainer)

    def describe_steps(self) -> dict[str, str]:
        return self._steps()

    def conventions(self) -> dict[str, Any]:
        return self._conventions()

    def guiding_model(self) -> Any:
        return self._model()

    def format_batch(self, batch: Batch) -> Batch:
        return self._formatted(batch)

    def finish_batch(self, batch: Batch, dtype: torch.dtype) -> Batch:
        return self._on_device(batch, dtype)

    def _formatted(self, batch: Batch) -> Batch:
        """A batch in the convention that the user asked for, as a loader hands it over."""
        return batch

    # Loaders

    def setup(self, stage: str | None = None) -> None:
        """Index the mode's splits, so that a missing file is reported before training starts."""
        for split in self.splits:
            self._sources(split)
        self._warn_of_unknown_exclusions()
        consumer = self._consumer()
        if self.trainer is None or not consumer.running:
            return
        if consumer.tunes_batch_size and not self.batch_size:  # the Tuner needs one to start from
            self.batch_size = 2
        if self.trainer.world_size > 1:
            consumer.require_equal_ranks(self.loaders.describe())
            consults_model = any(source.series for source in self._sources(self.splits[0]))
            if consults_model and ShareBuffers not in map(type, self.trainer.callbacks):
                self.trainer.callbacks.append(ShareBuffers())

    def teardown(self, stage: str | None = None) -> None:
        self.loaders.close()

    def on_exception(self, exception: BaseException) -> None:
        self.teardown()

    def train_dataloader(self) -> TrainingLoader:
        """Each full pass over it is the next epoch."""
        return self.loaders.training()

    def val_dataloader(self) -> Loader | list[Loader]:
        """One loader, or one for each part of a mixture. `mode=train_noval` has none."""
        return (
            [] if self.splits == ("train",) else self._one_or_all(self._evaluation_loaders("val"))
        )

    def test_dataloader(self) -> Loader | list[Loader]:
        """The unlabelled test set."""
        return self._one_or_all(self._evaluation_loaders("test"))

    def predict_dataloader(self) -> Loader | list[Loader]:
        """The validation data, or the test set in the modes that have none."""
        return self.val_dataloader() if "val" in self.splits else self.test_dataloader()

    @staticmethod
    def _one_or_all(loaders: list[Loader]) -> Loader | list[Loader]:
        return loaders[0] if len(loaders) == 1 else loaders

    def _evaluation_loaders(self, split: Split) -> list[Loader]:
        return self.loaders.evaluation(split)

    def _training_maker(self) -> BatchMaker:
        return self.loaders.training_maker()

    def _model(self) -> Any:
        """The model for data that depends on one, or None."""
        return getattr(self._owner.trainer, "lightning_module", None)

    def _order(self) -> TrainingOrder:
        return self.loaders.order()

    def _workers(self) -> Workers:
        return self.loaders.workers()

    @property
    def _cache_folder(self) -> Path:
        return cache_folder(self.cache_dir)

    @functools.cached_property
    def _cache(self) -> Cache:
        if self.cache == "none":
            return Cache()
        cap = int((self.cache_max_gb or _DEFAULT_CACHE_GB[self.cache]) * 1e9)
        return MemoryCache(cap) if self.cache == "memory" else DiskCache(self._cache_folder, cap)

    # Replay

    def replay(
        self, epoch: int, position: int | str | None = None, *, id: str | None = None
    ) -> Replay:
        """Make a training sample again, by its position in the epoch or by its id."""
        if (position is None) == (id is None):
            raise ConfigError("To replay a sample, give either its position or its id.")
        if isinstance(position, str):
            position, id = None, position
        if (epoch := _one_number("epoch", epoch)) < 0:
            raise ConfigError(f"The epoch to replay is {epoch}, but epochs count from 0.")
        order = self._order()
        if position is None:
            position = self._position_of(str(id), epoch, order)
        if not 0 <= (position := _one_number("position", position)) < order.epoch_length:
            raise ConfigError(
                f"The position to replay is {position}, but an epoch has positions 0 to"
                f" {order.epoch_length - 1}."
            )
        plans, batch = self._training_maker().alone(order.key(epoch, position))
        params = [plan.params for plan in plans]
        return Replay(batch["id"][0], epoch, position, params, self._formatted(batch))

    def _position_of(self, sample_id: str, epoch: int, order: TrainingOrder) -> int:
        source, record = self._locate(sample_id, "train")
        sources = self._sources("train")
        wanted = (sources.index(source), list(source.index.ids()).index(record.id))
        for position in range(order.epoch_length):
            if order.key(epoch, position)[:2] == wanted:
                return position
        raise ConfigError(f"Sample {sample_id} does not occur in epoch {epoch}. Try another epoch.")

    # Predictions

    def write_predictions(
        self,
        batch: Batch,
        predictions: Any,
        folder: str | Path | None = None,
        *,
        submission: bool = False,
    ) -> list[Path]:
        """Save a batch's predictions, as they lie on the source data. Fillers are skipped.

        `folder` defaults to `prediction_dir`, and becomes it unless `submission` chooses the layout
        of the dataset's benchmark. docs/predictions.md gives each task's shapes. Returns the files
        written.
        """
        if not (folder := folder or self.prediction_dir):
            raise ConfigError("Give a folder for the predictions, or set prediction_dir.")
        if predictions is None or isinstance(predictions, dict):
            raise ConfigError(
                f"The predictions are {'None' if predictions is None else 'a dict'}. Give a tensor"
                " or a list, with one entry for each sample; under a Trainer, return that from"
                " predict_step."
            )
        if len(predictions) != len(batch["id"]):
            raise ConfigError(
                f"There are {len(predictions)} predictions for a batch of {len(batch['id'])}."
                " Return one for each sample."
            )
        written = [
            self._write(batch, row, predictions[row], Path(folder).expanduser(), submission)
            for row, filler in enumerate(batch["is_filler"])
            if not filler
        ]
        if not submission:
            self.prediction_dir = folder
        return written

    def _write(
        self, batch: Batch, row: int, prediction: Any, folder: Path, submission: bool
    ) -> Path:
        sample_id, is_test = batch["id"][row], batch["is_test"][row]
        source, record = self._locate(sample_id, "test" if is_test else "val")
        writer: Any = source.pipeline
        target = folder if submission else folder / source.name  # a benchmark knows of no parts
        try:
            path: Path = writer.write(record, batch, row, prediction, target, submission)
        except OSError as error:
            raise ConfigError(
                f"Predictions cannot be written to {folder}: {error.strerror or error}. Give a"
                " folder that can be written to, or set prediction_dir to one."
            ) from None
        if submission and not is_test:
            warn(f"{folder} gets validation data, which no benchmark takes. Use mode=test.")
        if submission and self._submitted.setdefault(path, source.name) != source.name:
            raise ConfigError(
                f"Parts {self._submitted[path]} and {source.name} both write {path}. Leave one out"
                f" of the submission, as with dataset.parts.{source.name}=null."
            )
        return path

    # State

    def state_dict(self) -> dict[str, Any]:
        """The place in the training data, as plain values that are the same on every rank."""
        return self.loaders.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.loaders.load_state_dict(state_dict)

    def __str__(self) -> str:
        return repr(self)  # Lightning's version would index the dataset and build its loaders


def _settling(dm: DataModule) -> bool:
    """Whether the assignment under way is part of the DataModule's own checking of its settings."""
    frame = sys._getframe(1)
    while frame := frame.f_back:  # type: ignore[assignment]
        if frame.f_code.co_name in ("__post_init__", "__setattr__") and (
            frame.f_locals.get("self") is dm
        ):
            return True
    return False


def _one_number(name: str, value: Any) -> int:
    if not isinstance(value, bool):
        with contextlib.suppress(TypeError):
            return operator.index(value)
    raise ConfigError(
        f"The {name} to replay is {value!r}, but must be one whole number. For a row of a batch,"
        f' give batch["{name}"][row].'
    )
