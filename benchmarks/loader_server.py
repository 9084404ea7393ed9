"""Times one recipe on request, in a process of its own, so that two releases can take turns.

It uses only names that every release has. Each line of its input is a JSON list of further
overrides. The first time, it builds that loader and warms it up. After that, it times it.
"""

import json
import sys
import time
import warnings
from typing import Any

import densefeed

_UNTIMED_BATCHES = 6


def warm_up(dm: Any) -> float:
    """Fill the cache, and let each worker map it. Returns the seconds to the first batch."""
    start = time.perf_counter()
    batches = iter(dm.train_dataloader())
    samples = len(next(batches)["id"])
    first_batch = time.perf_counter() - start
    passes = 0 if dm.cache == "none" else 1 + 2 * dm.num_workers
    wanted = max(passes * len(dm.ids("train")), 100)
    while samples < wanted:
        samples += len(next(batches)["id"])
    batches.close()
    return first_batch


def timed_pass(dm: Any, seconds: float) -> dict[str, float]:
    batches = iter(dm.train_dataloader())
    for _ in range(_UNTIMED_BATCHES):
        next(batches)
    samples, start, cpu_start = 0, time.perf_counter(), time.process_time()
    while (elapsed := time.perf_counter() - start) < seconds:
        samples += len(next(batches)["id"]) + len(next(batches)["id"])
    cpu_ms = 1000 * (time.process_time() - cpu_start) / samples
    batches.close()
    return {"rate": samples / elapsed, "cpu_ms": cpu_ms}


def main() -> None:
    warnings.simplefilter("ignore")
    seconds, *overrides = sys.argv[1:]
    modules = {}
    for line in sys.stdin:
        settings = json.loads(line)
        if line not in modules:
            modules[line] = densefeed.load(*overrides, *settings, "steps_per_epoch=100000")
            print(json.dumps({"first_batch": warm_up(modules[line])}), flush=True)
        else:
            print(json.dumps(timed_pass(modules[line], float(seconds))), flush=True)


if __name__ == "__main__":
    main()
