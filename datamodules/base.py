"""The base DataModule. It checks the settings, and builds the catalog and the loaders."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import torch
from PIL.Image import Image
from pytorch_lightning.utilities import move_data_to_device

from densefeed.catalog.base import Catalog
from densefeed.catalog.splits import Mode, Split, splits_of
from densefeed.datamodules.lightning import private_api
from densefeed.datamodules.lightning.batchnorm_sync import SyncBuffers
from densefeed.datamodules.lightning.loop_state import current_loop_state
from densefeed.datamodules.lightning.packages import LightningDataModule
from densefeed.datamodules.lightning.transfer import input_dtype
from densefeed.datamodules.own_datasets import from_datasets
from densefeed.datamodules.preprocessing import KEY, stored_preprocessing
from densefeed.datamodules.replay import Replay, replay
from densefeed.datamodules.run_settings import RUN_SETTINGS, changed_settings, refuse_run_settings
from densefeed.datamodules.scoring.base import refuse_scores_without_labels
from densefeed.datamodules.scoring.writing import PredictionFiles, predicted_rows
from densefeed.datamodules.summary import summary
from densefeed.datamodules.task import Task
from densefeed.errors import ConfigError, Naming, warn
from densefeed.hooks import build_option
from densefeed.loading.cache import Cache
from densefeed.loading.disk_cache import DiskCache
from densefeed.loading.loaders import Loader, Loaders, TrainingLoader
from densefeed.loading.loop_state import LoopState
from densefeed.loading.memory_cache import SharedMemoryCache, memory_cache
from densefeed.loading.pipeline import Source
from densefeed.loading.progress import ProgressTracker
from densefeed.loading.workers import WorkerType
from densefeed.samples import Batch
from densefeed.settings import (
    NO_OPTION,
    Count,
    Expect,
    Location,
    Natural,
    Option,
    Positive,
    Subclassable,
    check_fields,
    refused_text,
)
from densefeed.storage.derived import cache_folder
from densefeed.storage.locations import Root
from densefeed.storage.urls import LOCATIONS, refuse_credentials
from densefeed.transforms.corruption import Corruption

_DEFAULT_CACHE_GB = {"memory": 8.0, "disk": 100.0}
_Share = Annotated[float, Expect("a number above 0 and below 1", lambda x: 0 < x < 1)]
_Step = Subclassable | Any  # LightningCLI builds a `class_path` only if the type includes a class
_Steps = Annotated[
    Sequence[_Step] | Mapping[str, _Step], Expect("a list of steps, or steps by name")
]
_WorkerCount = Annotated[int, Expect("a whole number from 0 to 1024", lambda n: 0 <= n <= 1024)]


@dataclass(kw_only=True, eq=False)
class DataModule(LightningDataModule):
    """The base of datasets and mixtures. docs/settings.md describes each setting."""

    mode: Mode = "train_with_val"
    aug: Option[_Steps] = NO_OPTION
    val_dataset: Annotated[LightningDataModule, Expect("a DataModule of densefeed")] | None = None
    exclude: Location | Sequence[str] | None = None
    root: (
        Annotated[Root, Expect("a path, a URL or a list of these", lambda root: root != ())] | None
    ) = None
    batch_size: Count | None = None
    global_batch_size: Count | None = None
    eval_batch_size: Count | None = None
    num_gpus: Natural | None = None
    num_augments: Count = 1
    steps_per_epoch: Count | None = None
    seed: Natural | None = None
    restart_data: bool = False
    allow_overlap: bool = False
    num_workers: _WorkerCount | None = None
    worker_type: WorkerType = "auto"
    prefetch_mb: Positive = 512
    pin_memory: bool | None = None
    cache: Literal["none", "memory", "disk"] = "none"
    cache_dir: Location | None = None
    cache_max_gb: Positive | None = None
    prediction_dir: Location | None = None
    corrupt: Option[Corruption] = NO_OPTION
    labelled_share: _Share | None = None

    task: ClassVar[str]
    """The task's name, such as "flow", "segmentation" or "lidar"."""
    task_object: ClassVar[Task] = Task()
    """Supplies the task's scorers, pictures, checks and baseline model."""
    folder_class: ClassVar[Any] = None
    """The task's DataModule for a user's own data, on which `from_datasets` builds."""
    inherited: ClassVar[tuple[str, ...]] = ("aug", "cache_dir")
    """The settings that a mixture's part or a `val_dataset` inherits if it leaves them None."""

    def __post_init__(self) -> None:
        LightningDataModule.__init__(self)
        self._part_of: DataModule | None = None
        self._where = "dataset"  # this dataset's key on the command line
        self._root_from = "dataset"  # the key of the dataset whose `root` it uses
        self._predictions = PredictionFiles()
        self._options: dict[str, str] = {}  # the settings that were given as a config option's name
        self._build_options()
        self.check_settings()
        self._tracker = ProgressTracker()

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # @dataclass would replace an inherited __repr__, but keeps one that is set on the class.
        cls.__repr__ = cls.__repr__  # type: ignore[method-assign]

    def _build_options(self) -> None:
        for name, option in refused_text(self).items():
            vars(self)[name] = build_option(self, name, option)
            self._options = self._options | {name: option}

    def __setattr__(self, name: str, value: Any) -> None:
        """Check a setting that is changed after construction. It applies to later loaders."""
        if name in ("catalog", "loaders", "reader", "listing", "pipeline"):
            raise ConfigError(f"A DataModule has a {name} of its own. Give yours another name.")
        if name not in self.__dataclass_fields__ or "_tracker" not in vars(self):
            super().__setattr__(name, value)
            return
        if name in ("aug", "crop", "scale", "pad", "strong"):
            self._refuse_during_fit(name)
        before = dict(vars(self))
        super().__setattr__(name, value)
        try:
            self._options = {key: option for key, option in self._options.items() if key != name}
            self._build_options()
            if name.startswith("cache"):
                vars(self).pop("_cache", None)
            if name in RUN_SETTINGS and name not in ("mode", "corrupt", "allow_overlap"):
                vars(self).pop("loaders", None)
                check_fields(self)
            else:
                self._reset()
        except Exception:
            vars(self).clear()
            vars(self).update(before)
            raise

    def _refuse_during_fit(self, name: str) -> None:
        """Refuse new steps if a Trainer would go on with a loader that has the old ones."""
        state = self._loop_state()
        if not (state.running and state.trains and self._tracker.is_attached(state.trainer)):
            return
        has_loader = state.trainer.train_dataloader is not None
        if has_loader and not state.trainer.reload_dataloaders_every_n_epochs:
            raise ConfigError(
                f"dm.{name} was assigned during fit, but the training loader keeps its steps. Give"
                " a step a schedule, as in aug.NAME.epochs=[0,15], or set the Trainer's"
                " reload_dataloaders_every_n_epochs=1."
            )

    @property
    def _top_level(self) -> "DataModule":
        """The DataModule that makes the loaders: this one, or the one that it is a part of."""
        return self._part_of._top_level if self._part_of else self

    def _reset(self) -> None:
        """Drop the cached properties, except the sample cache, and check the settings again."""
        for name in set(vars(self)) - {"_cache"}:
            if isinstance(getattr(type(self), name, None), functools.cached_property):
                del vars(self)[name]
        self.check_settings()

    # A task overrides these methods.

    def check_settings(self) -> None:
        """Raise an error for invalid settings. It runs after each change, and must change none."""
        for name in filter(LOCATIONS.fullmatch, self.__dataclass_fields__):
            refuse_credentials(getattr(self, name), f"{self._where}.{name}")
        check_fields(self)
        if self.corrupt:
            self.corrupt.check_task(self.task)
            if "val" not in self.splits:
                raise ConfigError(
                    f"corrupt changes validation images, and mode={self.mode} has none. Use"
                    " corrupt=none, or mode=val."
                )
        if (other := self.val_dataset) is None:
            return
        if not isinstance(other, DataModule) or getattr(other, "task", None) != self.task:
            raise ConfigError(
                f"val_dataset is {type(other).__name__}, but must be a {self.task} dataset."
            )
        refuse_run_settings(changed_settings(other), "val_dataset", other.mode)

    def describe_steps(self) -> dict[str, str]:
        """Each step's name and settings, in order."""
        return {}

    def conventions(self) -> dict[str, Any]:
        """The settings that shape a batch's keys and meaning, which datasets must share to mix."""
        return {}

    def format_batch(self, batch: Batch) -> Batch:
        """Convert a batch to the user's `batch_format`, just before a loader yields it."""
        return batch

    def finish_batch(self, batch: Batch, dtype: torch.dtype) -> Batch:
        """Finish a batch that has reached its device; a second call must change nothing.

        `dtype` is the float type for the model's inputs. Labels keep their own.
        """
        return batch

    def guiding_model(self) -> Any:
        """The model that guides the data, as it does for light curtains, or None."""
        return getattr(self._top_level.trainer, "lightning_module", None)

    # The catalog and the loaders

    @functools.cached_property
    def catalog(self) -> Catalog:
        validation = self._validation_catalog if self.val_dataset else None
        return self._make_catalog(
            mode=self.mode,
            exclude=self.exclude,
            val_dataset=validation,
            allow_overlap=self.allow_overlap,
        )

    def _make_catalog(self, **selection: Any) -> Catalog:
        raise NotImplementedError

    def _can_take(self, root: Root) -> bool:
        """Whether this dataset has no `root` setting, and can be found under the given one."""
        raise NotImplementedError

    def _validation_catalog(self) -> Catalog:
        other: Any = self.val_dataset
        root = {"root": self.root} if self.root and other._can_take(self.root) else {}
        other = self._handed_down(other, "val_dataset", **root)
        self._require_same_conventions(other, "dataset", "val_dataset")
        catalog: Catalog = other.catalog
        return catalog

    def _handed_down(self, child: Any, where: str, **settings: Any) -> Any:
        """A copy of `child` that inherits the settings it lacks. `where` is its config key."""
        unset = [
            n for n in child.inherited if getattr(child, n) is None and n not in child._options
        ]
        # A config option is passed by name, because its values may depend on the child's data.
        ours = {n: self._options.get(n, getattr(self, n)) for n in unset if n in self.inherited}
        with Naming(where):
            copy = dataclasses.replace(child, **ours | settings)
            copy._part_of = self
            copy._where = where
            copy._root_from = self._root_from if copy.root == self.root else where
            copy._reset()
        return copy

    def _require_same_conventions(self, other: Self, name: str, other_name: str) -> None:
        with Naming(other._where):
            theirs = {"task": other.task, **other.conventions()}
        with Naming(self._where):
            ours = {"task": self.task, **self.conventions()}
        for setting in ours | theirs:
            if theirs.get(setting) != ours.get(setting):
                raise ConfigError(
                    f"{name} and {other_name} feed one model, so they must agree on {setting}:\n"
                    f"  {name}: {ours.get(setting)}\n  {other_name}: {theirs.get(setting)}"
                )

    @functools.cached_property
    def loaders(self) -> Loaders:
        names = set(RUN_SETTINGS) & Loaders.__dataclass_fields__.keys() - {"cache"}
        return Loaders(
            sources=self._loaded_sources,
            splits=self.splits,
            host=self,
            loop_state=self._loop_state,
            tracker=self._tracker,
            cache=self._cache,
            given_seed=self.seed,
            **{name: getattr(self, name) for name in names},
        )

    def _loaded_sources(self, split: Split | Literal["test_inputs"]) -> list[Source]:
        if split == "test_inputs":
            return self.catalog.test_inputs
        sources = self.catalog.sources(split)
        if split == "val" and self.corrupt:
            return [dataclasses.replace(source, alter=self.corrupt) for source in sources]
        return sources

    @functools.cached_property
    def _cache(self) -> Cache:
        if self.cache == "none":
            return Cache()
        cap = int((self.cache_max_gb or _DEFAULT_CACHE_GB[self.cache]) * 1e9)
        if self.cache == "memory":
            return memory_cache(cap)
        return DiskCache(cache_folder(self.cache_dir), cap)

    @functools.cached_property
    def _sizes(self) -> dict[str, int]:
        return {split: sum(s.size for s in self.catalog.sources(split)) for split in self.splits}

    def _loop_state(self) -> LoopState:
        return current_loop_state(self.trainer)

    # Lightning's hooks. The model's own batch-transfer hooks still run too.

    @property
    def trainer(self) -> Any:
        return vars(self).get("_trainer")

    @trainer.setter
    def trainer(self, trainer: Any) -> None:
        if trainer is not None:
            self._tracker.attach(trainer)
        self._trainer = trainer
        selector = private_api.hook_selector(trainer)
        if getattr(selector, "datamodule", None) is self:
            private_api.set_hook_selector(trainer, _HookSelector(selector))

    def setup(self, stage: str | None = None) -> None:
        """Index the mode's splits, so that a missing file is reported before training starts."""
        sources = [source for split in self.splits for source in self.catalog.sources(split)]
        self.catalog.warn_of_unknown_exclusions()
        self._sizes  # noqa: B018  (this caches the splits' sizes, which the repr then shows)
        if stage == "test" and self.catalog.has_test_labels():
            self.catalog.require_scorable("test")
        elif stage == "test" and self.catalog.sources("test"):
            warn(
                "The test set has no labels, so a score of it means nothing. To hold out a labelled"
                " one, train with dataset.test_split=0.15."
            )
        for split in self.splits:
            self.loaders.processes.expect(self._loaded_sources(split))
        if self.trainer is None or not (state := self._loop_state()).running:
            return
        if state.trains and not self._tracker.restored:
            self._tracker.seed = None  # each training run follows `seed_everything` anew
        if state.tunes_batch_size and not self.batch_size:  # the Tuner needs a starting value
            self.batch_size = 2
        if self.trainer.world_size > 1:
            state.require_equal_ranks(self.loaders.describe())
            if isinstance(self._cache, SharedMemoryCache):
                self._cache.share(state.gather(self._cache.address()))
            consults_model = any(source.rollout for source in sources)
            if consults_model and SyncBuffers not in map(type, self.trainer.callbacks):
                self.trainer.callbacks.append(SyncBuffers())

    def teardown(self, stage: str | None = None) -> None:
        self.loaders.close()
        # Only now is it known whether `trainer.test` was used to score, or just to run the model.
        logged = self.trainer.callback_metrics if stage == "test" and self.trainer else None
        if logged and not self.catalog.has_test_labels():
            refuse_scores_without_labels(logged)

    def on_exception(self, exception: BaseException) -> None:
        self.teardown()

    def train_dataloader(self) -> TrainingLoader:
        """The training loader. Each full pass over it is one epoch."""
        return self.loaders.training()

    def val_dataloader(self) -> Loader | list[Loader]:
        """One loader, or one for each part of a mixture. `mode=train_noval` has none."""
        return [] if self.splits == ("train",) else _one_or_all(self.loaders.evaluation("val"))

    def test_dataloader(self) -> Loader | list[Loader]:
        """The test set, with its labels if it has any."""
        return _one_or_all(self.loaders.evaluation("test"))

    def predict_dataloader(self) -> Loader | list[Loader]:
        """The validation data, or in the modes that have none, the test set without its labels."""
        if "val" in self.splits:
            return self.val_dataloader()
        return _one_or_all(self.loaders.evaluation("test_inputs"))

    def on_before_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        model = getattr(self.trainer, "lightning_module", None)
        return batch if model is None else model.on_before_batch_transfer(batch, dataloader_idx)

    def transfer_batch_to_device(
        self, batch: Any, device: torch.device, dataloader_idx: int
    ) -> Any:
        if self.trainer is None:
            return self.to_device(batch, device)
        model, dtype = self.trainer.lightning_module, input_dtype(self.trainer.precision_plugin)
        moved = model.transfer_batch_to_device(batch, device, dataloader_idx)
        return self.finish_batch(moved, dtype) if isinstance(moved, dict) else moved

    def state_dict(self) -> dict[str, Any]:
        """The position in the training data, and the settings for `densefeed.preprocessor`.

        They are plain values, and the same on every rank.
        """
        if state := self.loaders.state_dict():
            # This is not cached, because a step may have been changed in place.
            state[KEY] = stored_preprocessing(self)
        return state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.loaders.load_state_dict(state_dict)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_trainer": None}  # a Trainer attaches itself again in each process

    def __repr__(self) -> str:
        return summary(self, vars(self).get("_sizes", {}))

    def __str__(self) -> str:
        return repr(self)  # Lightning's version would index the dataset and build its loaders

    # For users

    @classmethod
    def from_datasets(  # type: ignore[override]
        cls,
        train: Any = None,
        val: Any = None,
        test: Any = None,
        *,
        columns: Mapping[str, str | int] | None = None,
        **settings: Any,
    ) -> Any:
        """The task's folder DataModule, on anything that has a length and an index.

        An item is a tuple in the order of the roles below, or a dict by role, which may also name
        a `scene`. Further `maps` follow the task's roles. A value is an array, a tensor, a PIL
        image or a path. Every item is read once on first use, and must never change.

        - Segmentation: `image` [H,W,C] or [C,H,W], and `label` [H,W].
        - Flow: `frame1`, `frame2`, `flow` [H,W,2] or [2,H,W], and optionally `valid` [H,W].
        - LiDAR: `scan` [N,C], and `labels` with a row for each box: x, y, z, l, w, h, yaw, and
          the class as a name or as a number that counts `classes` from 1. With
          `point_labels="file"`, the second role is `point_labels` [N].

        Args:
            train: The training items.
            val: The validation items. Without them, a seeded split of `train` applies.
            test: The test items, with or without labels.
            columns: The key or position of a role, an `id` or a `scene` in an item, as in
                `{"label": "annotation"}`. The default id is an item's number.
            settings: The settings of the task's folder DataModule, such as `classes` and `aug`.
        """
        return from_datasets(cls, {"train": train, "val": val, "test": test}, columns, settings)

    @property
    def splits(self) -> tuple[Split, ...]:
        """The splits that this mode uses."""
        return splits_of(self.mode, self.val_dataset is not None)

    def ids(self, split: Split) -> list[str]:
        """The ids of a split's samples, in their unshuffled order."""
        return [s.label(name) for s in self.catalog.sources(split) for name in s.index.ids()]

    def to_device(self, batch: Batch, device: torch.device | str) -> Batch:
        """Move a batch and normalise its images. A Trainer does this by itself."""
        return self.finish_batch(move_data_to_device(batch, torch.device(device)), torch.float32)

    def preview(
        self,
        samples: int = 4,
        *,
        split: Split | None = None,
        epoch: int = 0,
        position: int | None = None,
        id: str | None = None,
        bands: Sequence[int] | None = None,
    ) -> Image:
        """A picture of samples before and after their steps. A notebook displays it.

        It shows the first samples of the training `epoch`, or the sample at a `position` or with an
        `id`. For another `split`, the samples are evenly spaced. The training order is unaffected.
        `bands` are the one or three channels of the images to show.
        """
        options = (f"{name}={option}" for name, option in self._options.items())
        title = " ".join([type(self).__name__, *options])
        split = split or self.splits[0]
        choice = {"samples": samples, "epoch": epoch, "position": position, "id": id}
        return self.task_object.preview(self, title, split=split, bands=bands, **choice)

    def replay(
        self, epoch: int, position: int | str | None = None, *, id: str | None = None
    ) -> Replay:
        """Make a training sample again, by its position in the epoch or by its id."""
        return replay(self.catalog, self.loaders, epoch, position, id)

    def to_source(self, batch: Batch, predictions: Any) -> Iterator[tuple[str, Any]]:
        """Each sample's id, and its prediction mapped to the source. Filler rows are skipped.

        Flow comes back as float32 [h,w,2] and classes as [h,w]. Pixels that the batch did not show
        are NaN or the ignored label. Boxes have `names`, `boxes` and `scores`, and a labelled scan
        has a class for each point. docs/scoring.md gives the shapes of `predictions`.
        """
        top = self._top_level
        for row in predicted_rows(top.catalog, top.loaders.cache, batch, predictions):
            yield row.source.label(row.files.record.id), row.result

    def write_predictions(
        self,
        batch: Batch,
        predictions: Any,
        folder: str | Path | None = None,
        *,
        submission: bool = False,
    ) -> list[Path]:
        """Save what `to_source` gives, and return the files written.

        `folder` defaults to `prediction_dir`. With `submission`, the files get the layout of the
        dataset's benchmark. Without it, `folder` becomes the new `prediction_dir`, which
        `get_samples` reads. A mixture writes a subfolder for each part, except in a submission.
        """
        if not (folder := folder or self.prediction_dir):
            raise ConfigError("Give a folder for the predictions, or set prediction_dir.")
        rows = list(predicted_rows(self.catalog, Cache(), batch, predictions))
        written = self._predictions.save(rows, folder, submission, self.catalog)
        if not submission:
            vars(self)["prediction_dir"] = folder
        return written

    def join_predictions(self) -> list[Path]:
        """Join the written predictions into one file, if the benchmark needs that (nuScenes).

        It also joins the tiles of each raster.
        Call it on one rank, after all ranks have finished writing. It returns the new files.
        """
        return self._predictions.join(self.catalog)


class _HookSelector:
    """Replaces Lightning's selector, which warns that it will skip the model's hooks.

    It also does skip one when `lightning` and `pytorch_lightning` have different versions.
    """

    def __init__(self, original: Any) -> None:
        self._original = original

    def get_instance(self, hook: str) -> Any:
        dm, model = self._original.datamodule, self._original.model
        if hook in vars(dm) or getattr(type(dm), hook) is not getattr(DataModule, hook):
            return self._original.get_instance(hook)
        return model if hook == "on_after_batch_transfer" else dm


def _one_or_all(loaders: list[Loader]) -> Loader | list[Loader]:
    return loaders[0] if len(loaders) == 1 else loaders
