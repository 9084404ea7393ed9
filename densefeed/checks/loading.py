"""Runs a DataModule's loading outside its loaders, to time it or to try its settings."""

import dataclasses
import itertools
import time
from collections.abc import Iterator
from contextlib import closing
from typing import Any, NamedTuple

from densefeed.catalog.splits import Split
from densefeed.datamodules import DataModule
from densefeed.loading.batches import BatchMaker, as_tensors
from densefeed.loading.cache import Cache
from densefeed.loading.order import Key
from densefeed.loading.rows import Memory
from densefeed.samples import Batch

_TRIAL_SAMPLES = 4


class Throughput(NamedTuple):
    samples_per_second: float
    busy_cores: float
    first_batch: Batch


def endless_keys(dm: DataModule, split: Split) -> tuple[BatchMaker, Iterator[list[Key]]]:
    """The keys of the split's batches, epoch after epoch. No loader's position moves."""
    if split == "train":
        epochs = map(dm.loaders.order().batches, itertools.count())
        return dm.loaders.training_maker(), itertools.chain.from_iterable(epochs)
    stream: Any = dm.loaders.evaluation(split)[0].dataset
    passes = (stream.keys() for _ in itertools.count())
    return stream.maker, itertools.chain.from_iterable(passes)


def measure(dm: DataModule, split: Split, seconds: float, workers: int | None = None) -> Throughput:
    """Time the loader alone, once its kernels are loaded and its workers have started."""
    maker, keys = endless_keys(dm, split)
    pool = dm.loaders.workers(maker.sources)
    if workers is not None:
        kind = dm.loaders.worker_choice(maker.sources).kind
        pool = dataclasses.replace(pool, count=workers, kind=kind)
    memory = Memory()
    with closing(pool.run(maker, keys, memory)) as batches:
        first = dm.format_batch(maker.finish(next(batches), memory))
        if pool.count and pool.kind == "process":  # the processes start during the next batches
            for _ in range(1 + pool.count // 2):
                next(batches)
        samples, start, cpu_start = 0, time.perf_counter(), time.process_time()
        for count, batch in enumerate(batches, start=1):
            samples += len(maker.finish(batch, memory)["id"])
            # Time at least four batches, since the first few may have been prefetched.
            if (elapsed := time.perf_counter() - start) >= seconds and count >= 4:
                break
        return Throughput(samples / elapsed, (time.process_time() - cpu_start) / elapsed, first)


def make_trial_batch(dm: DataModule, split: Split) -> None:
    """Make one small batch, to raise any error that a run would. No loader's position moves."""
    if split == "train":
        maker = dataclasses.replace(dm.loaders.training_maker(), cache=Cache())
        order = dm.loaders.order()
        count = min(_TRIAL_SAMPLES, order.shard.global_batch, order.epoch_length)
        _make(maker, [order.key(0, position) for position in range(count)])
        return
    for source in dm.catalog.sources(split):
        keys = [Key(0, row, row) for row in range(min(_TRIAL_SAMPLES, len(source.index)))]
        _make(BatchMaker([source], Cache(), model=dm.guiding_model), keys)


def _make(maker: BatchMaker, keys: list[Key]) -> None:
    if rollout := maker.sources[0].rollout:  # the last curtain step runs all earlier ones
        keys = [key._replace(step=rollout.length - 1) for key in keys]
    memory = Memory()
    maker.finish(as_tensors(maker.arrays(keys, memory), memory), memory)
