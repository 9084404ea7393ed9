"""`command=benchmark`: how fast the user's own settings run, where the time goes, and the fix."""

import dataclasses
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from densefeed.commands.job import Command, Job
from densefeed.commands.terminal import say, show_table
from densefeed.commands.throughput import endless_keys, measure
from densefeed.datamodules import DataModule
from densefeed.formats.files import read_bytes
from densefeed.loading.cache import Cache
from densefeed.loading.pipeline import Pipeline
from densefeed.loading.rows import Memory, Row, Rows
from densefeed.loading.workers import default_worker_count
from densefeed.samples import Array, Draws, Record
from densefeed.settings import Positive
from densefeed.transforms.pixels import EditPixels
from densefeed.transforms.step import named

_STAGES = ("read", "decode", "draw", "warp", "colour", "collate", "finish", "waiting")
_FEW_SAMPLES = 100


@dataclass
class Benchmark(Command):
    seconds: Positive = 3.0

    def run(self, job: Job) -> None:
        dm, split = job.dm, job.dm.splits[0]
        dm.prepare_data()
        dm.setup()
        own, cores = dm._workers().count, default_worker_count(1)
        counts = sorted({0, own, cores, *(n for n in (1, 2, 4) if n < cores)})
        measure(dm, split, self.seconds)  # warms the kernels, the page cache and our own
        runs = {count: measure(dm, split, self.seconds, count) for count in counts}
        rates = {count: run.samples_per_second for count, run in runs.items()}
        spent = _profile(dm, self.seconds)
        if dm.worker_type == "thread":  # the CPU time of other processes is not ours to read
            spent["waiting"] = max(0, max(own, 1) - runs[own].busy_cores) * 1000 / rates[own]
        shares = {stage: ms / sum(spent.values()) for stage, ms in spent.items()}
        advice = list(_advice(dm, rates, shares)) or ["Nothing stands out."]
        job.summary |= {
            "samples_per_second": rates[own],
            "samples_per_second_by_workers": rates,
            "milliseconds_per_sample": spent,
            "advice": advice,
        }
        rows = [
            (f"{n}{' (yours)' if n == own else ''}", f"{rate:,.0f}") for n, rate in rates.items()
        ]
        show_table(f"The {split} loader alone", ("workers", "samples/s"), rows)
        rows = [(stage, f"{ms:.2f}", f"{shares[stage]:.0%}") for stage, ms in spent.items()]  # type: ignore[misc]
        show_table("Where a worker's time goes", ("stage", "ms a sample", "share"), rows)
        say("\n" + "\n".join(advice))


def _advice(dm: DataModule, rates: dict[int, float], shares: dict[str, float]) -> Iterator[str]:
    own, best = dm._workers().count, max(rates, key=rates.__getitem__)
    working = max(1 - shares.get("waiting", 0), 1e-9)
    files = (shares.get("read", 0) + shares.get("decode", 0)) / working
    threads = dm.worker_type == "thread"
    if dm.cache == "none" and files > 0.4:
        caches = "cache=disk or cache=memory" if threads else "cache=disk"
        yield f"Files take {files:.0%} of the work. {caches} decodes each once."
    elif dm.cache != "none" and files > 0.5:
        yield "The cache is still filling, or is full. Run command=cache, or raise cache.max_gb."
    if not threads:
        yield (
            "Copying batches between processes is not in this table. Unless a step of yours is"
            " pure Python, try worker_type=thread."
        )
    elif rates[best] > 1.15 * rates[own]:
        yield f"num_workers={best} is {rates[best] / rates[own]:.1f} times as fast as {own}."
    if working < 0.65:
        steps = named(dm.aug).values()
        theirs = any(
            isinstance(step, EditPixels) or not type(step).__module__.startswith("densefeed.")
            for step in steps
        )
        yield (
            "Workers wait much of the time: for the disk, for cores that something else is using,"
            " or for the GIL." + " If your step is pure Python, try worker_type=process." * theirs
        )
    if (count := len(dm.ids(dm.splits[0]))) < _FEW_SAMPLES:
        yield f"Only {count} distinct samples were timed, so a full dataset may be slower."


class _Stopwatch:
    """Adds up time by stage. A stage inside another is taken out of the outer one."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self._outer = ""

    @contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        outer, self._outer, start = self._outer, stage, time.perf_counter()
        yield
        self._outer, elapsed = outer, time.perf_counter() - start
        self.seconds[stage] += elapsed
        self.seconds[outer] -= elapsed

    def wrap(self, stage: str, function: Callable[..., Any]) -> Callable[..., Any]:
        return self.timing(stage)(function)


@dataclass
class _TimedCache(Cache):
    inner: Cache
    watch: _Stopwatch

    def fetch(self, path: str, decode: Callable[..., Array], *arguments: Any) -> Array:
        if type(self.inner) is not Cache:
            with self.watch.timing("read"):
                return self.inner.fetch(path, decode, *arguments)
        with self.watch.timing("read"):
            read_bytes(path)
        # The decoder reads the file again, now from memory, and that much is not decoding.
        start = time.perf_counter()
        with self.watch.timing(""):
            read_bytes(path)
        self.watch.seconds["decode"] -= time.perf_counter() - start
        return self.inner.fetch(path, decode, *arguments)


@dataclass
class _TimedPipeline(Pipeline[Any, Any]):
    inner: Pipeline[Any, Any]
    watch: _Stopwatch

    def read(self, record: Record, cache: Cache) -> Any:
        with self.watch.timing("decode"):
            return self.inner.read(record, _TimedCache(cache, self.watch))

    def unlabel(self, sample: Any) -> Any:
        return self.inner.unlabel(sample)

    def draw(self, sample: Any, draws: Draws | None) -> Any:
        with self.watch.timing("draw"):
            return self.inner.draw(sample, draws)

    def render(self, sample: Any, plan: Any, row: Row) -> None:
        if hasattr(plan, "edits"):
            plan.edits = [self.watch.wrap("colour", edit) for edit in plan.edits]
        with self.watch.timing("warp"):
            self.inner.render(sample, plan, row)

    def collate(self, rows: Rows) -> dict[str, Any]:
        with self.watch.timing("collate"):
            return self.inner.collate(rows)

    def finish(self, *arguments: Any, **named: Any) -> Any:
        with self.watch.timing("finish"):
            return self.inner.finish(*arguments, **named)


def _profile(dm: DataModule, seconds: float) -> dict[str, float]:
    """Milliseconds a sample by stage, on this thread alone."""
    maker, keys = endless_keys(dm, dm.splits[0])
    watch, samples, end = _Stopwatch(), 0, time.perf_counter() + seconds
    sources = [
        dataclasses.replace(s, pipeline=_TimedPipeline(s.pipeline, watch)) for s in maker.sources
    ]
    maker = dataclasses.replace(maker, sources=sources)
    for batch in dataclasses.replace(dm._workers(), count=0).run(maker, keys, memory := Memory()):
        samples += len(maker.finish(batch, memory)["id"])
        if time.perf_counter() > end:
            break
    spent = {stage: max(0, watch.seconds[stage]) * 1000 / samples for stage in _STAGES}
    return {stage: ms for stage, ms in spent.items() if ms >= 0.005}
