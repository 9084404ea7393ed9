"""`command=benchmark`: times the user's settings, shows where the time goes, and gives advice."""

import copy
import dataclasses
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from densefeed.checks.loading import endless_keys, measure
from densefeed.datamodules import DataModule
from densefeed.loading.cache import Cache
from densefeed.loading.cores import default_worker_count
from densefeed.loading.rows import Memory, Row
from densefeed.samples import Array
from densefeed.settings import Positive
from densefeed.storage.store import Store
from densefeed.study.job import Command, Job
from densefeed.terminal import say, show_table

_STAGES = ("read", "decode", "draw", "warp", "colour", "collate", "finish", "waiting")
_FEW_SAMPLES = 100


@dataclass
class Benchmark(Command):
    seconds: Positive = 3.0

    def run(self, job: Job) -> None:
        dm, split = job.dm, job.dm.splits[0]
        dm.prepare_data()
        dm.setup()
        sources = dm.catalog.sources(split)
        chosen = dm.loaders.workers(sources).count
        cores = default_worker_count(1)
        threads = dm.loaders.worker_choice(sources).kind == "thread"
        counts = sorted({0, chosen, cores, *(n for n in (1, 2, 4) if n < cores)})
        measure(dm, split, self.seconds)  # warms the kernels, the page cache and the dataset cache
        runs = {count: measure(dm, split, self.seconds, count) for count in counts}
        rates = {count: run.samples_per_second for count, run in runs.items()}
        spent = _profile(dm, self.seconds)
        if threads:  # `busy_cores` covers only this process, so it misses worker processes
            idle_cores = max(0, max(chosen, 1) - runs[chosen].busy_cores)
            spent["waiting"] = idle_cores * 1000 / rates[chosen]
        shares = {stage: ms / sum(spent.values()) for stage, ms in spent.items()}
        advice = list(_advice(dm, chosen, rates, shares)) or ["Nothing stands out."]
        job.summary |= {
            "samples_per_second": rates[chosen],
            "samples_per_second_by_workers": rates,
            "milliseconds_per_sample": spent,
            "advice": advice,
        }
        rows = [(f"{n} (yours)" if n == chosen else n, f"{rates[n]:,.0f}") for n in rates]
        show_table(f"The {split} loader alone", ("workers", "samples/s"), rows)
        stages = [(stage, f"{ms:.2f}", f"{shares[stage]:.0%}") for stage, ms in spent.items()]
        show_table("Where a worker's time goes", ("stage", "ms per sample", "share"), stages)
        say("\n" + "\n".join(advice))


def _advice(
    dm: DataModule, chosen: int, rates: dict[int, float], shares: dict[str, float]
) -> Iterator[str]:
    best = max(rates, key=rates.__getitem__)
    working = max(1 - shares.get("waiting", 0), 1e-9)
    files = (shares.get("read", 0) + shares.get("decode", 0)) / working
    if dm.cache == "none" and files > 0.4:
        yield f"Files take {files:.0%} of the work. cache=disk or cache=memory decodes each once."
    elif dm.cache != "none" and files > 0.5:
        yield "The cache is still filling, or is full. Run command=cache, or raise cache.max_gb."
    if rates[best] > 1.15 * rates[chosen]:
        yield f"num_workers={best} is {rates[best] / rates[chosen]:.1f} times as fast as {chosen}."
    if working < 0.65:
        yield (
            "Workers wait much of the time: for the disk, for cores that something else is using,"
            " or for the GIL."
        )
        if dm.worker_type == "thread":
            yield "Worker processes do not share the GIL. Try worker_type=auto."
    if (count := len(dm.ids(dm.splits[0]))) < _FEW_SAMPLES:
        yield f"Only {count} distinct samples were timed, so a full dataset may be slower."


class _Stopwatch:
    """Adds up time by stage. An inner stage's time is subtracted from the outer stage's."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self._outer = ""

    @contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        outer, self._outer = self._outer, stage
        start = time.perf_counter()
        yield
        elapsed = time.perf_counter() - start
        self._outer = outer
        self.seconds[stage] += elapsed
        self.seconds[outer] -= elapsed

    def wrap(self, stage: str, function: Callable[..., Any]) -> Callable[..., Any]:
        return self.timing(stage)(function)


@dataclass
class _TimedCache(Cache):
    inner: Cache
    watch: _Stopwatch

    def fetch(
        self, store: Store, path: str, decode: Callable[..., Array], *arguments: Any
    ) -> Array:
        with self.watch.timing("read"):
            return self.inner.fetch(store, path, self.watch.wrap("decode", decode), *arguments)


def _timed(pipeline: Any, watch: _Stopwatch) -> Any:
    def render(plan: Any, row: Row) -> None:
        plan.edits = [watch.wrap("colour", edit) for edit in getattr(plan, "edits", ())]
        pipeline.render(plan, row)

    timed = copy.copy(pipeline)
    timed.render, timed.read = watch.wrap("warp", render), watch.wrap("decode", pipeline.read)
    for stage in ("draw", "collate", "finish"):
        setattr(timed, stage, watch.wrap(stage, getattr(pipeline, stage)))
    return timed


def _profile(dm: DataModule, seconds: float) -> dict[str, float]:
    """The milliseconds that each stage takes per sample, measured with no workers."""
    maker, keys = endless_keys(dm, dm.splits[0])
    watch = _Stopwatch()
    sources = [dataclasses.replace(s, pipeline=_timed(s.pipeline, watch)) for s in maker.sources]
    maker = dataclasses.replace(maker, sources=sources, cache=_TimedCache(maker.cache, watch))
    no_workers = dataclasses.replace(dm.loaders.workers(), count=0)
    memory = Memory()
    samples = 0
    end = time.perf_counter() + seconds
    for batch in no_workers.run(maker, keys, memory):
        samples += len(maker.finish(batch, memory)["id"])
        if time.perf_counter() > end:
            break
    spent = {stage: max(0, watch.seconds[stage]) * 1000 / samples for stage in _STAGES}
    return {stage: ms for stage, ms in spent.items() if ms >= 0.005}
