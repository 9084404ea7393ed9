"""How fast a DataModule makes batches."""

import dataclasses
import itertools
import time
from collections.abc import Iterator
from contextlib import closing
from typing import Any, NamedTuple

from densefeed.catalog.splits import Split
from densefeed.datamodules import DataModule
from densefeed.loading.batches import BatchMaker
from densefeed.loading.order import Key
from densefeed.loading.rows import Memory
from densefeed.samples import Batch


class Throughput(NamedTuple):
    samples_per_second: float
    busy_cores: float
    first_batch: Batch


def endless_keys(dm: DataModule, split: Split) -> tuple[BatchMaker, Iterator[list[Key]]]:
    """The split's batches, epoch after epoch, without moving the DataModule's own place."""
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
    with closing(pool.run(maker, keys, memory := Memory())) as batches:
        first = dm.format_batch(maker.finish(next(batches), memory))
        if pool.count and pool.kind == "process":  # the processes start during the next batches
            for _ in range(1 + pool.count // 2):
                next(batches)
        samples, start, cpu_start = 0, time.perf_counter(), time.process_time()
        for count, batch in enumerate(batches, start=1):
            samples += len(maker.finish(batch, memory)["id"])
            # More batches than can have been made ahead while the first was being finished.
            if (elapsed := time.perf_counter() - start) >= seconds and count >= 4:
                break
        return Throughput(samples / elapsed, (time.process_time() - cpu_start) / elapsed, first)
