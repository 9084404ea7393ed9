"""How long the command line takes to answer, and what the first run after installing adds."""

import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import densefeed
from benchmarks.race import Settings

_COMMAND = ("-c", "from densefeed.cli import main; main()")
_QUESTIONS = ("--help", "--version", "--list", "--cfg job", "-sc query=bash")
_DATASETS = ("synthetic_flow", "synthetic_segmentation", "synthetic_lidar")


def startup(data: Path, scratch: Path, settings: Settings) -> None:
    """Each is a process of its own, timed from outside."""
    _questions(_install(scratch / "questions"), settings.rounds)
    print("\n| `inspect` on | first after installing, s | second, s | ratio |\n|---|---|---|---|")
    for dataset in _DATASETS:
        home = _install(scratch / dataset)
        first, second = (_seconds(home, *_COMMAND, f"dataset={dataset}") for _ in range(2))
        print(f"| `{dataset}` | {first:.1f} | {second:.1f} | {first / second:.2f} |", flush=True)


def _questions(home: Path, rounds: int) -> None:
    commands = {"import torch": ("-c", "import torch")}
    commands |= {words: (*_COMMAND, *words.split()) for words in _QUESTIONS}
    times = [[_seconds(home, *words) for words in commands.values()] for _ in range(rounds)]
    medians = dict(zip(commands, map(statistics.median, zip(*times, strict=True)), strict=True))
    print("\n| | seconds | over `import torch` |\n|---|---|---|")
    for name, seconds in medians.items():
        print(f"| `{name}` | {seconds:.2f} | {seconds / medians['import torch']:.2f} |", flush=True)


def _install(home: Path) -> Path:
    """A copy of the package as pip leaves it: with bytecode, and with nothing that a run adds."""
    shutil.rmtree(home, ignore_errors=True)
    package = Path(densefeed.__file__).parent
    shutil.copytree(package, home / "densefeed", ignore=shutil.ignore_patterns("__pycache__"))
    _seconds(home, "-m", "compileall", "densefeed")
    return home


def _seconds(home: Path, *words: str) -> float:
    caches = {name: str(home / name) for name in ("DENSEFEED_CACHE", "XDG_CACHE_HOME")}
    environment = os.environ | caches | {"PYTHONPATH": str(home), "COMP_LINE": "densefeed aug.bl"}
    environment.pop("NUMBA_CACHE_DIR", None)
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, *words], cwd=home, env=environment, check=True, stdout=subprocess.DEVNULL
    )
    return time.perf_counter() - start
