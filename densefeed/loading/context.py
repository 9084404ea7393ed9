"""What a run's loaders share: sample order, batch sizes, workers, ranks and progress."""

import functools
import weakref
from collections.abc import Callable, Generator, Sequence, Sized
from dataclasses import dataclass
from typing import Any, Protocol

import torch

from densefeed.errors import ConfigError, counted, warn
from densefeed.loading import state as stored_state
from densefeed.loading.batches import BatchMaker
from densefeed.loading.cache import Cache
from densefeed.loading.cores import default_worker_count
from densefeed.loading.host_seed import host_seed
from densefeed.loading.labelled_share import counts_for_pattern, pattern_for_share
from densefeed.loading.loop_state import LoopState
from densefeed.loading.order import Chooser, LabelledPattern, Shard, TrainingOrder, pass_counts
from densefeed.loading.pipeline import Pipeline, Source
from densefeed.loading.progress import ProgressTracker
from densefeed.loading.shared_workers import SharedWorkers
from densefeed.loading.workers import (
    MOST_THREADS,
    WorkerChoice,
    Workers,
    WorkerType,
    choose_workers,
)
from densefeed.samples import Batch

DEFAULT_BATCH_SIZE = 8
_MOST_ROWS = 1 << 20

_streams: weakref.WeakKeyDictionary[Generator[Any, None, None], ProgressTracker] = (
    weakref.WeakKeyDictionary()
)
_used: "weakref.WeakSet[LoaderContext]" = weakref.WeakSet()


class Host(Protocol):
    """What the loaders ask of the DataModule, since they know no task themselves."""

    restart_data: bool

    def describe_steps(self) -> dict[str, str]: ...

    def conventions(self) -> dict[str, Any]: ...

    def guiding_model(self) -> Any: ...

    def format_batch(self, batch: Batch) -> Batch: ...

    def finish_batch(self, batch: Batch, dtype: torch.dtype) -> Batch: ...


@dataclass(kw_only=True, eq=False)
class LoaderContext:
    """The fields from `batch_size` on are settings, which docs/settings.md describes."""

    sources: Callable[[Any], list[Source]]
    splits: Sequence[str]
    host: Host
    loop_state: Callable[[], LoopState]
    tracker: ProgressTracker
    cache: Cache

    batch_size: int | None
    global_batch_size: int | None
    eval_batch_size: int | None
    num_gpus: int | None
    num_augments: int
    steps_per_epoch: int | None
    given_seed: int | None
    num_workers: int | None
    worker_type: WorkerType
    prefetch_mb: float
    pin_memory: bool | None
    labelled_share: float | None = None

    def __post_init__(self) -> None:
        self.processes = SharedWorkers()
        self._prepared = False

    @property
    def seed(self) -> int:
        """The `seed` setting. If unset, the seed that training began with, or `host_seed`."""
        if self.given_seed is not None:
            return self.given_seed
        return host_seed() if self.tracker.seed is None else self.tracker.seed

    def maker(self, sources: Sequence[Source]) -> BatchMaker:
        """The batch maker for validation and test."""
        self.processes.expect(sources)
        return BatchMaker(sources, self.cache, model=self.host.guiding_model)

    def training_maker(self) -> BatchMaker:
        order, sources = self.order(), self.sources("train")
        if (rows := order.shard.batch_size * self.num_augments) > _MOST_ROWS:
            raise ConfigError(
                f"batch_size, num_gpus and num_augments give batches of {rows:,} rows, over the"
                f" limit of {_MOST_ROWS:,}. Lower them."
            )
        if order.pass_length < order.shard.global_batch:
            warn(
                f"The training data has {counted(order.pass_length, 'sample')}, fewer than one"
                f" batch of {order.shard.global_batch}, so samples repeat within a batch."
            )
        for source in sources:
            source.pipeline.prepare(source, self.workers().count)
            if not self._prepared and type(source.pipeline).prepare is not Pipeline.prepare:
                self.processes.replace()  # workers that validation has started lack what it built
        self._prepared = True
        self.processes.expect(sources)
        model = self.host.guiding_model
        if self.labelled_share and not self._pattern():
            warn(
                "labelled_share has no effect, since training does not have both labelled and"
                " unlabelled samples. For segmentation, set unlabelled."
            )
        marks = bool(self.labelled_share) or any(source.kind == "rest" for source in sources)
        return BatchMaker(sources, self.cache, self.seed, self.num_augments, model, marks)

    def order(self) -> TrainingOrder:
        sources = self.sources("train")
        sizes = [
            len(chooser) if isinstance(chooser, Sized) else len(source.index)
            for chooser, source in zip(self._choosers, sources, strict=True)
        ]
        counts = pass_counts(sizes, [s.repeat for s in sources], [s.weight for s in sources])
        if pattern := self._pattern():
            counts = counts_for_pattern(sources, pattern)
        shard, rollout = self.shard(), sources[0].rollout
        return TrainingOrder(
            sizes, counts, self.seed, shard, self.steps_per_epoch, rollout, pattern, self._choosers
        )

    def _pattern(self) -> LabelledPattern | None:
        sources = self.sources("train")
        if not self.labelled_share or len({source.labelled for source in sources}) < 2:
            return None
        shard = self.shard()
        each = shard.global_batch // (self.num_gpus or shard.world_size)
        return pattern_for_share(self.labelled_share, sources, each)

    @functools.cached_property
    def _choosers(self) -> list[Chooser | None]:
        return [
            s.sampling.chooser(s, self.cache, self.workers().count) if s.sampling else None
            for s in self.sources("train")
        ]

    def shard(self, evaluation: bool = False) -> Shard:
        ranks = self.loop_state().ranks()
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
        if evaluation and self.eval_batch_size:
            total = self.eval_batch_size * ranks.world_size
        return Shard(total, ranks.rank, ranks.world_size)

    def worker_choice(self, sources: Sequence[Source]) -> WorkerChoice:
        return choose_workers(self.worker_type, sources, self.cache)

    def workers(self, sources: Sequence[Source] = ()) -> Workers:
        """The workers that make batches of `sources`. For any other work, they are threads."""
        state, count = self.loop_state(), self.num_workers
        kind = self.worker_choice(sources).kind if sources and count != 0 else "thread"
        if count is None:
            count = default_worker_count(state.ranks().on_this_node)
            if kind == "thread":
                count = min(count, MOST_THREADS)
        cuda = None if self.pin_memory is False else state.cuda_device()
        if self.pin_memory and cuda is None:
            if torch.cuda.is_available():
                cuda = torch.cuda.current_device()
            else:
                warn("pin_memory is true, but there is no CUDA device, so nothing is pinned.")
        return Workers(count, kind, int(self.prefetch_mb * 1e6), cuda, self.processes)

    def track(self, stream: Generator[Batch, None, None]) -> Generator[Batch, None, None]:
        _streams[stream] = self.tracker
        _used.add(self)
        return stream

    def close(self) -> None:
        """End the DataModule's workers, also those from before a setting changed."""
        for stream, tracker in list(_streams.items()):
            if tracker is self.tracker:
                stream.close()
        for loaders in (self, *_used):
            if loaders.tracker is self.tracker:
                loaders.processes.replace()

    def state_dict(self) -> dict[str, Any]:
        """The position in the training data, as plain values that are the same on every rank."""
        if "train" not in self.splits:
            return {}
        (state := self.loop_state()).restore_loaders()
        progress = self.tracker.upcoming(state, self.order().epoch_length)
        noted = {"steps": self.host.describe_steps(), "conventions": self.host.conventions()}
        return stored_state.pack(progress, self._identity(), **noted)

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        state = self.loop_state()
        if saved and state.trains and not self.host.restart_data and "train" in self.splits:
            identity = self._identity()
            if self.given_seed is None:  # a resumed run goes on with the seed that it began with
                del identity["seed"]
            if state.tunes_batch_size and not saved.get("consumed"):
                del identity["global_batch_size"]
            self.tracker.restore(stored_state.unpack(saved, identity))
            self.tracker.seed = saved["seed"]
            current = self.host.describe_steps() | self.host.conventions()
            stored_state.warn_of_changes(saved["steps"] | saved["conventions"], current)

    def describe(self) -> str:
        """The settings that all ranks must agree on, as text."""
        data = {split: _describe(self.sources(split)) for split in self.splits}
        sizes = f"batch {self.shard().global_batch}, {self.eval_batch_size} in validation"
        epoch = f"num_augments {self.num_augments}, steps_per_epoch {self.steps_per_epoch}"
        if self.labelled_share:
            epoch += f", labelled_share {self.labelled_share}"
        task = self.host.describe_steps() | self.host.conventions()
        return f"seed {self.seed}, {sizes}, {epoch}, {data}, {task}"

    def _identity(self) -> dict[str, Any]:
        """The values that determine the order of the training samples."""
        return {
            "seed": self.seed,
            "data": self._training_data,
            "global_batch_size": self.shard().global_batch,
            "steps_per_epoch": self.steps_per_epoch,
        }

    @functools.cached_property
    def _training_data(self) -> str:
        pattern = self._pattern()
        share = f", labelled_share {pattern.labelled}/{pattern.period}" if pattern else ""
        return _describe(self.sources("train")) + share


def _describe(sources: Sequence[Source]) -> str:
    """Checkpoints store this text, so it must not change."""
    texts = []
    for source in sources:
        index = source.index
        text = f"{len(index)} samples {index.digest()} x{source.weight or source.repeat:g}"
        if source.rollout:
            text += f" in {source.rollout}"
        if source.sampling:
            text += f" by {source.sampling}"
        texts.append(text)
    return " + ".join(texts)
