"""Indexing at 200,000 samples, and memory and threads over long runs. Linux only."""

import ctypes
import gc
import multiprocessing
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

import densefeed
from benchmarks.race import WORKERS, Settings, spread
from densefeed.cli import main
from densefeed.datamodules import FlyingChairsDataModule
from densefeed.study import job


def _status(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:"))


def _in_fresh_process(function: Any, *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _index(root: Path) -> tuple[float, ...]:
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, start, cpu = _status("VmRSS"), time.perf_counter(), time.process_time()
    dm = FlyingChairsDataModule(root=root)
    dm.setup()
    seconds = time.perf_counter() - start, time.process_time() - cpu
    return *seconds, (_status("VmHWM") - before) / 1000, (_status("VmRSS") - before) / 1000


def indexing(data: Path, scratch: Path, settings: Settings) -> None:
    print("\n### Indexing Chairs' layout, three files a sample\n")
    print("| samples | seconds | CPU seconds | peak MB | kept MB |\n|---|---|---|---|---|")
    for count in (20_000, 100_000, 200_000):
        root = scratch / f"empty-{count}"
        if not (root / "data").exists():
            (root / "data").mkdir(parents=True)
            for number in range(1, count + 1):
                for ending in ("img1.ppm", "img2.ppm", "flow.flo"):
                    os.mknod(root / f"data/{number:06}_{ending}")
        (root / "FlyingChairs_train_val.txt").write_text("1\n2\n" * (count // 2))
        rounds = [_in_fresh_process(_index, root) for _ in range(settings.rounds)]
        wall, cpu, peak, kept = map(list, zip(*rounds, strict=True))
        times = f"{spread(wall, '.2f')} | {spread(cpu, '.2f')}"
        print(f"| {count:,} | {times} | {max(peak):.0f} | {max(kept):.0f} |", flush=True)


def _usage() -> str:
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # glibc keeps up to 100 MB of freed memory, as chance has it
    files = len(os.listdir("/proc/self/fd"))
    return f"{_status('VmRSS') / 1000:.0f} | {_status('Threads')} | {files}"


def _long_run(scratch: Path) -> list[str]:
    words = ["aug=raft", "scale=random", "crop=random", "cache=disk", f"cache.dir={scratch}"]
    dm = densefeed.load(*words, f"num_workers={WORKERS}", "batch_size=10", "steps_per_epoch=100")
    loader, rows = dm.train_dataloader(), []
    for thousands in range(1, 101):
        for _ in loader:
            pass
        if thousands in (10, 50, 100):
            rows.append(f"| {thousands},000 samples | {_usage()} |")
    return rows


def _long_sweep(scratch: Path) -> list[str]:
    rows, run_job = [], job.run_job

    def observed(config: Any) -> Any:
        result = run_job(config)
        rows.append(f"| job {len(rows) + 1} of a sweep | {_usage()} |")
        return result

    job.run_job = observed
    sys.argv[1:] = ["-m", "aug=heavy", "seed=range(20)", "cache=memory", f"cache.dir={scratch}"]
    sys.argv.append(f"hydra.sweep.dir={scratch / 'sweep'}")
    with open(os.devnull, "w") as nowhere, redirect_stdout(nowhere), redirect_stderr(nowhere):
        main()
    return [rows[number - 1] for number in (2, 5, 10, 15, 20)]


def endurance(data: Path, scratch: Path, settings: Settings) -> None:
    print("\n### One process over a long run\n")
    print("| after | MB | threads | open files |\n|---|---|---|---|")
    for run in (_long_run, _long_sweep):
        print("\n".join(_in_fresh_process(run, scratch)), flush=True)
