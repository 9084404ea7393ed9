"""What a loader takes from the interpreter: the part that more cores cannot share."""

import ctypes
import itertools
import os
import signal
import statistics
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numba
import torch

from benchmarks import copies, ours
from benchmarks.race import Settings, forever, spread

_RECIPES = {
    "RAFT, Chairs": (copies.chairs, "experiment=raft_chairs"),
    "RAFT, Sintel": (copies.sintel, "experiment=raft_sintel", "dataset=sintel"),
    "mmseg, VOC": (copies.voc, "experiment=mmseg_voc"),
    "mmseg, 2048x1024 PNGs": (copies.cityscapes, "experiment=mmseg_cityscapes"),
    "`second_car`": (copies.kitti_object, "experiment=second_car"),
}


@contextmanager
def gil_share() -> Iterator[list[float]]:
    """Gives a list that ends up holding the share of the process's CPU time that held the GIL.

    The kernel interrupts whichever thread is running, which notes whether it has the GIL.
    """
    libc, counter, result = ctypes.CDLL(None), os.eventfd(0), list[float]()
    add = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.c_uint64)(("eventfd_write", libc))
    holds = ctypes.CFUNCTYPE(ctypes.c_int)(("PyGILState_Check", ctypes.pythonapi))

    @numba.cfunc("void(int32)")
    def note(_: int) -> None:
        add(counter, 1 + (holds() << 32))

    libc.signal(signal.SIGPROF, ctypes.c_void_p(note.address))
    signal.setitimer(signal.ITIMER_PROF, 0.001, 0.001)
    try:
        yield result
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, signal.SIG_IGN)
    held, ticks = divmod(os.eventfd_read(counter), 1 << 32)
    os.close(counter)
    result.append(held / ticks)


def _recipes(data: Path, scratch: Path) -> Iterator[tuple[str, Any]]:
    for name, (copy, *words) in _RECIPES.items():
        copy(data, root := scratch / copy.__name__)
        yield name, ours.load([*words, f"dataset.root={root}", "mode=train_noval"], root, "memory")


def gil(data: Path, scratch: Path, settings: Settings) -> None:
    print("\n### The GIL, from the memory cache with two workers\n")
    print("| recipe | CPU ms a sample | share with the GIL | at 16 cores | at 64 cores |")
    print("|---|---|---|---|---|")
    for name, dm in _recipes(data, scratch):
        costs, shares = [], []
        with closing(forever(dm.train_dataloader(), dm.global_batch_size)()) as sizes:
            sum(itertools.islice(sizes, 20))
            for _ in range(settings.rounds):
                with gil_share() as share:
                    samples, start = 0, time.process_time()
                    while (spent := time.process_time() - start) < 2 * settings.seconds:
                        samples += next(sizes)
                costs.append(1000 * spent / samples)
                shares.append(100 * share[0])
        cost, serial = statistics.median(costs), statistics.median(shares) / 100
        ceilings = (f"{1000 / cost * min(cores, 1 / serial):,.0f}" for cores in (16, 64))
        figures = (spread(costs, ".2f"), f"{spread(shares, '.0f')} %", *ceilings)
        print(f"| {name} | {' | '.join(figures)} |", flush=True)


def beside_a_step(data: Path, scratch: Path, settings: Settings) -> None:
    """A step of many tiny torch calls stands for a thread that launches a GPU's kernels."""
    torch.set_num_threads(1)
    values = torch.ones(16)

    def step(_: object) -> None:
        for _ in range(10_000):
            values.mul(1.0).add_(0.0)

    def seconds(batches: Iterator[int]) -> float:
        start = time.perf_counter()
        sum(itertools.islice(batches, 10))
        return time.perf_counter() - start

    print("\n### A step of 20,000 tiny torch calls on each batch, beside one loader thread\n")
    print("| recipe | the step alone, ms | its time beside the loader, over that |\n|---|---|---|")
    for name, dm in _recipes(data, scratch):
        dm.num_workers = 1
        with closing(forever(dm.train_dataloader(), 1, step)()) as fed:
            alone = forever([None], 1, step)()
            seconds(fed)
            turns = [(seconds(alone), seconds(fed)) for _ in range(3 * settings.rounds)]
        times = [100 * plain for plain, _ in turns]
        ratios = [beside / plain for plain, beside in turns]
        print(f"| {name} | {spread(times, '.0f')} | {spread(ratios, '.2f')} |", flush=True)
