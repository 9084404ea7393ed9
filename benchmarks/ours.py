"""densefeed's rows of a race, and the limits that stand beside them."""

import itertools
from collections.abc import Generator
from pathlib import Path
from typing import Any

import numpy as np

import densefeed
from benchmarks.race import WORKERS, Stream, forever
from densefeed.loading.cache import Cache
from densefeed.loading.workers import map_records


def load(words: list[str], scratch: Path, cache: str = "none") -> Any:
    """A DataModule that yields uint8, with its cache, if it has one, already full."""
    dm = densefeed.load(
        *words, f"num_workers={WORKERS}", f"cache={cache}", f"cache.dir={scratch / 'cache'}"
    )
    if cache != "none":
        for _ in map_records(
            lambda s, r: s.read(r, dm.loaders.cache), dm.catalog.sources("train"), WORKERS
        ):
            pass
    return dm


def rows(words: list[str], scratch: Path, batch_size: int) -> dict[str, Stream]:
    modes = {"from files": "none", "disk cache": "disk", "memory cache": "memory"}
    modules = {name: load(words, scratch, cache) for name, cache in modes.items()}
    return {
        **{
            f"densefeed, {n}": forever(dm.train_dataloader(), batch_size)
            for n, dm in modules.items()
        },
        "limit: decoding alone": _decoding(modules["from files"]),
        "limit: copying a batch's bytes": _copying(modules["memory cache"], batch_size),
    }


def _decoding(dm: Any) -> Stream:
    def stream() -> Generator[int, None, None]:
        sources = itertools.cycle(dm.catalog.sources("train"))
        for _ in map_records(lambda s, r: s.read(r, Cache()), sources, WORKERS):
            yield 1

    return stream


def _copying(dm: Any, batch_size: int) -> Stream:
    """As many bytes as a sample has in a batch, from a pool as large as the working set."""
    batch = next(iter(dm.train_dataloader()))
    size = sum(getattr(value, "nbytes", 0) for value in batch.values()) // batch_size

    def stream() -> Generator[int, None, None]:
        pool = np.ones((max(1, dm.loaders.cache.used_bytes // size), size), np.uint8)
        targets, turns = np.ones((3 * batch_size, size), np.uint8), itertools.count()

        def copy(*_: Any) -> None:
            turn = next(turns)
            np.copyto(targets[turn % len(targets)], pool[turn % len(pool)])

        for _ in map_records(copy, itertools.cycle(dm.catalog.sources("train")), WORKERS):
            yield 1

    return stream
