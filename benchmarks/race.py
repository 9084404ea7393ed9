"""Runs loaders in turn, and reports their rates as medians with their spread."""

import gc
import statistics
import time
from collections.abc import Callable, Generator, Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

WORKERS = 2

Stream = Callable[[], Generator[int, None, None]]
"""Starts a loader that runs for ever, and yields the number of samples in each batch."""


@dataclass(frozen=True)
class Settings:
    seconds: float
    rounds: int


def race(
    title: str,
    streams: Mapping[str, Stream],
    peers: Iterable[str],
    settings: Settings,
    warm: Iterable[Path] = (),
    untimed: int = 2 * WORKERS,
) -> None:
    """Print a Markdown table. Ratios are to the fastest of `peers`, round by round.

    The files below `warm` are read before each turn, so that no loader is timed on a cold disk.
    A stream's first `untimed` batches do not count.
    """
    files = [path for folder in warm for path in folder.rglob("*") if path.is_file()]
    rates: dict[str, list[float]] = {name: [] for name in streams}
    for _ in range(settings.rounds):
        for name, stream in streams.items():
            for path in files:
                path.read_bytes()
            rates[name].append(_rate(stream, settings.seconds, untimed))
    fastest = max(peers, key=lambda name: statistics.median(rates[name]))
    print(f"\n### {title}\n\n| loader | samples/s | times {fastest} |\n|---|---|---|")
    for name, own in rates.items():
        ratios = [mine / theirs for mine, theirs in zip(own, rates[fastest], strict=True)]
        print(f"| {name} | {spread(own, ',.0f')} | {spread(ratios, '.1f')} |", flush=True)


def spread(values: list[float], form: str) -> str:
    return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def _rate(stream: Stream, seconds: float, untimed: int) -> float:
    gc.collect()
    with closing(stream()) as sizes:
        # Workers start and buffers fill before the clock does. Batches come in pairs from two
        # process workers, so only whole pairs are timed.
        for _ in range(untimed):
            next(sizes)
        samples, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < seconds:
            samples += sum(next(sizes) for _ in range(WORKERS))
        return samples / elapsed


def forever(loader: Any, size: int, step: Callable[[Any], object] | None = None) -> Stream:
    """Epoch after epoch of a loader whose batches hold `size` samples, with `step` on each."""

    def stream() -> Generator[int, None, None]:
        while True:
            for batch in loader:
                if step:
                    step(batch)
                yield size

    return stream
