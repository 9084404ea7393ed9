"""The DataModule that every dataset extends: loaders, ranks and saved state."""

import contextlib
import dataclasses
import functools
import hashlib
import operator
import weakref
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch

from densefeed.datamodules import state
from densefeed.datamodules.buffers import ShareBuffers
from densefeed.datamodules.selection import Selection
from densefeed.datamodules.splits import Split
from densefeed.errors import ConfigError, warn
from densefeed.loading.batches import BatchMaker
from densefeed.loading.cache import Cache, MemoryCache
from densefeed.loading.derived import cache_folder
from densefeed.loading.disk_cache import DiskCache
from densefeed.loading.loader import EvaluationFeed, Feed, Loader, TrainingFeed, TrainingLoader
from densefeed.loading.order import Shard, TrainingOrder, pass_counts
from densefeed.loading.progress import Progress
from densefeed.loading.workers import Workers, default_worker_count
from densefeed.samples import Batch
from densefeed.settings import Count, Location, Natural, Positive
from densefeed.transforms.step import Params

DEFAULT_BATCH_SIZE = 8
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
    num_workers: Natural | None = None
    worker_type: Literal["thread", "process"] = "thread"
    prefetch_mb: Positive = 512
    cache: Literal["none", "memory", "disk"] = "none"
    cache_dir: Location | None = None
    cache_max_gb: Positive | None = None
    prediction_dir: Location | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._progress, self._restored = Progress(), False
        self._feeds: weakref.WeakSet[Feed] = weakref.WeakSet()
        self._submitted: dict[Path, str] = {}

    # Loaders

    def setup(self, stage: str | None = None) -> None:
        """Index the mode's splits, so that a missing file is reported before training starts."""
        self._restored = False
        for split in self.splits:
            self._sources(split)
        self._warn_of_unknown_exclusions()
        if self._running() and self.trainer.world_size > 1:
            self._compare_with_first_rank()
            consults_model = any(source.series for source in self._sources(self.splits[0]))
            if consults_model and ShareBuffers not in map(type, self.trainer.callbacks):
                self.trainer.callbacks.append(ShareBuffers())

    def teardown(self, stage: str | None = None) -> None:
        for feed in list(self._feeds):
            feed.close()

    def on_exception(self, exception: BaseException) -> None:
        self.teardown()

    def train_dataloader(self) -> TrainingLoader:
        """Each full pass over it is the next epoch."""
        if self._running() and self.trainer.ckpt_path and not self._restored:
            # Lightning files a state under its class's name, and passes over any other in silence.
            self.load_state_dict(state.find(self.trainer.ckpt_path))
        return self._training_loader(self._progress)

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

    def _training_loader(self, progress: Progress) -> TrainingLoader:
        feed = TrainingFeed(self._training_maker(), self._order(), self._workers(), progress, self)
        return TrainingLoader(self._adopt(feed))

    def _evaluation_loaders(self, split: Split) -> list[Loader]:
        shard = self._shard()
        if self.eval_batch_size:
            shard = dataclasses.replace(shard, global_batch=self.eval_batch_size * shard.world_size)
        makers = [BatchMaker([s], self._cache, model=self._model) for s in self._sources(split)]
        return [Loader(self._adopt(EvaluationFeed(m, shard, self._workers()))) for m in makers]

    def _adopt(self, feed: Feed) -> Any:
        feed.deliver = self._deliver
        self._feeds.add(feed)
        return feed

    def _training_maker(self) -> BatchMaker:
        order = self._order()
        if order.pass_length < order.shard.global_batch:
            warn(
                f"The training data has {order.pass_length} samples, fewer than one batch of"
                f" {order.shard.global_batch}, so samples repeat within a batch."
            )
        for source in self._sources("train"):
            source.pipeline.prepare(source.index)
        return BatchMaker(
            self._sources("train"), self._cache, self.seed, self.num_augments, self._model
        )

    def _model(self) -> Any:
        """The model for data that depends on one, or None."""
        return getattr(self._owner.trainer, "lightning_module", None)

    def _order(self) -> TrainingOrder:
        sources = self._sources("train")
        sizes = [len(source.index) for source in sources]
        counts = pass_counts(sizes, [s.repeat for s in sources], [s.weight for s in sources])
        return TrainingOrder(
            sizes, counts, self.seed, self._shard(), self.steps_per_epoch, sources[0].series
        )

    def _shard(self) -> Shard:
        ranks = self._ranks()
        devices = self.num_gpus or ranks.world_size
        if ranks.world_size > 1 and devices != ranks.world_size:
            raise ConfigError(
                f"num_gpus is {self.num_gpus}, but {ranks.world_size} processes are running."
                f" Set num_gpus={ranks.world_size}, counting all nodes, or num_gpus=null."
            )
        if self.batch_size or not self.global_batch_size:
            total = (self.batch_size or DEFAULT_BATCH_SIZE) * devices
        elif (total := self.global_batch_size) % devices:
            raise ConfigError(
                f"global_batch_size is {total}, which {devices} devices cannot share equally."
                f" Set it to a multiple of {devices}, or give batch_size for each device."
            )
        return Shard(total, ranks.rank, ranks.world_size)

    def _workers(self) -> Workers:
        count = self.num_workers
        if count is None:
            count = default_worker_count(self._ranks().on_this_node)
        return Workers(count, self.worker_type, int(self.prefetch_mb * 1e6), self._cuda_device())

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
        if "train" not in self.splits:
            return {}
        order, progress = self._order(), self._progress
        steps = min(order.steps, self.trainer.num_training_batches if self.trainer else order.steps)
        if progress.consumed and progress.consumed >= steps * order.shard.global_batch:
            progress = Progress(progress.epoch + 1)
        return state.pack(
            progress, self._identity(), steps=self._steps(), conventions=self._conventions()
        )

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._restored = True
        # Validating or predicting from a checkpoint has no use for its place in the data.
        fitting = not self._running() or self.trainer.state.fn == "fit"
        if state_dict and fitting and not self.restart_data and "train" in self.splits:
            vars(self._progress).update(vars(state.unpack(state_dict, self._identity())))
            saved = state_dict["steps"] | state_dict["conventions"]
            state.warn_of_changes(saved, self._steps() | self._conventions())

    def _identity(self) -> dict[str, Any]:
        """All that the order of the training samples depends on."""
        return {
            "seed": self.seed,
            "data": self._training_data,
            "global_batch_size": self._shard().global_batch,
            "steps_per_epoch": self.steps_per_epoch,
        }

    @functools.cached_property
    def _training_data(self) -> str:
        return " + ".join(
            f"{len(s.index)} samples {s.index.digest()} x{s.weight or s.repeat:g}"
            + (f" in {s.series}" if s.series else "")
            for s in self._sources("train")
        )

    def _compare_with_first_rank(self) -> None:
        sizes = {split: [len(s.index) for s in self._sources(split)] for split in self.splits}
        ours = f"seed {self.seed}, batch {self._shard().global_batch}, {sizes}, {self._steps()}"
        digest = hashlib.blake2b(ours.encode(errors="replace"), digest_size=7).digest()
        mine = torch.tensor(int.from_bytes(digest), device=self.trainer.strategy.root_device)
        if len(self.trainer.strategy.all_gather(mine).unique()) > 1:
            raise ConfigError(
                f"The ranks have different data settings; rank {self.trainer.global_rank} has"
                f" {ours}. Give each the same, and seed a sweeper that draws settings at random."
            )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_feeds"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state | {"_feeds": weakref.WeakSet()})

    def __str__(self) -> str:
        return repr(self)  # Lightning's version would index the dataset and build its loaders


def _one_number(name: str, value: Any) -> int:
    if not isinstance(value, bool):
        with contextlib.suppress(TypeError):
            return operator.index(value)
    raise ConfigError(
        f"The {name} to replay is {value!r}, but must be one whole number. For a row of a batch,"
        f' give batch["{name}"][row].'
    )
