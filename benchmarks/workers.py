"""What worker processes gain, and what they leave for the training process to do."""

import itertools
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import torch

from benchmarks import copies, ours
from benchmarks.race import Settings, forever, spread

_RELEASE = "250ea93"  # 0.2.0, whose workers are threads
_REPOSITORY = Path(__file__).parent.parent
_RECIPES = {
    "mmseg, VOC": (copies.voc, "experiment=mmseg_voc"),
    "`second_car`": (copies.kitti_object, "experiment=second_car"),
    "RAFT, Chairs": (copies.chairs, "experiment=raft_chairs"),
    "RAFT, Sintel": (copies.sintel, "experiment=raft_sintel", "dataset=sintel"),
}
_LOADERS = {
    "files": ("cache=none", "num_workers=2"),
    "memory": ("cache=memory", "num_workers=2"),
    "small": ("cache=memory", "num_workers=2", "dataset.subset=16"),
    "no worker": ("cache=memory", "num_workers=0"),
}


def _recipes(data: Path, scratch: Path) -> Iterator[tuple[str, list[str]]]:
    for name, (copy, *overrides) in _RECIPES.items():
        copy(data, root := scratch / copy.__name__)
        yield name, [*overrides, f"dataset.root={root}", "mode=train_noval"]


@contextmanager
def _server(
    source: Path, overrides: list[str], seconds: float
) -> Iterator[Callable[[str], dict[str, float]]]:
    """Gives a function that times one of `_LOADERS`, with the densefeed that is in `source`."""
    script = Path(__file__).with_name("loader_server.py")
    with subprocess.Popen(
        [sys.executable, "-P", script, str(seconds), *overrides],
        env=os.environ | {"PYTHONPATH": str(source)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:

        def measure(loader: str) -> dict[str, float]:
            print(json.dumps(_LOADERS[loader]), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield measure


def scaling(data: Path, scratch: Path, settings: Settings) -> None:
    """Two workers over none, and over the last release's two threads."""
    (release := scratch / _RELEASE).mkdir(exist_ok=True)
    archive = subprocess.check_output(["git", "archive", _RELEASE], cwd=_REPOSITORY)
    subprocess.run(["tar", "-x", "-C", release], input=archive, check=True)
    print(f"\n### Two worker processes, over no worker and over the two threads of {_RELEASE}\n")
    print(
        "| recipe | samples/s from memory | over no worker | over threads, from memory | over"
        " threads, from files | CPU ms a sample in the training process, on 16 samples and on all |"
        " seconds to the first batch, and with threads |\n|---|---|---|---|---|---|---|"
    )
    for name, overrides in _recipes(data, scratch):
        overrides.append(f"cache.dir={scratch / 'cache'}")
        with (
            _server(_REPOSITORY, overrides, settings.seconds) as new,
            _server(release, overrides, settings.seconds) as old,
        ):
            turns = [(old, "memory"), (new, "memory"), (new, "no worker")]
            turns += [(old, "files"), (new, "files"), (new, "small")]
            starts = [measure(loader)["first_batch"] for measure, loader in turns]
            rounds = [[measure(each) for measure, each in turns] for _ in range(settings.rounds)]
        ratios = [
            spread([each[above]["rate"] / each[below]["rate"] for each in rounds], ".2f")
            for above, below in ((1, 2), (1, 0), (4, 3))
        ]
        rate = spread([each[1]["rate"] for each in rounds], ",.0f")
        small, large = (statistics.median(each[n]["cpu_ms"] for each in rounds) for n in (5, 1))
        cpu = f"{small:.3f}, {large:.3f}"
        figures = (rate, *ratios, cpu, f"{starts[1]:.2f}, {starts[0]:.2f}")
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
        sum(itertools.islice(batches, 5))
        return time.perf_counter() - start

    print("\n### A step of 20,000 tiny torch calls on each batch, beside one worker\n")
    print("| recipe | the step alone, ms | its time beside the loader, over that |\n|---|---|---|")
    for name, overrides in _recipes(data, scratch):
        dm = ours.load(overrides, scratch, "memory")
        dm.num_workers = 1
        with closing(forever(dm.train_dataloader(), 1, step)()) as fed:
            alone = forever([None], 1, step)()
            seconds(fed)
            turns = [(seconds(alone), seconds(fed)) for _ in range(3 * settings.rounds)]
        dm.teardown()
        times = [200 * plain for plain, _ in turns]
        ratios = [beside / plain for plain, beside in turns]
        print(f"| {name} | {spread(times, '.0f')} | {spread(ratios, '.2f')} |", flush=True)
