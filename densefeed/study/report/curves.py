"""Reads a run's learning curves from its CSV logs. Each attempt at the run has one log."""

import csv
import math
from collections import defaultdict
from pathlib import Path

import numpy as np

from densefeed.storage.writing import write_bytes

LOGS = "logs"
_FILES = f"{LOGS}/*/metrics.csv"
_MOST_POINTS = 200


def carry_over_logs(earlier: Path, run: Path) -> None:
    """Copy the logs of `earlier` to a run that resumes it in a new folder."""
    if (earlier / ".hydra").is_dir() and not (run / LOGS).exists():
        for log in earlier.glob(_FILES):
            write_bytes(run / log.relative_to(earlier), log.read_bytes())


def read_curves(run: Path) -> dict[str, list[list[float]]]:
    """The [step, value] pairs of each logged name. Long curves are shortened by averaging."""
    values: dict[tuple[str, int], list[float]] = {}
    for log in sorted(run.glob(_FILES), key=lambda p: (len(str(p)), p)):
        later = _read_log(log)
        # A later attempt repeats the steps after the last checkpoint, so its values win. Its first
        # step may have been trained before the stop and validated after it.
        first = min((step for _, step in later), default=math.inf)
        values = {key: logged for key, logged in values.items() if key[1] <= first} | later
    curves: dict[str, list[list[float]]] = defaultdict(list)
    for (name, step), logged in values.items():
        curves[name] += [[float(step), value] for value in logged]
    return {
        name: [part.mean(0).tolist() for part in np.array_split(p, min(len(p), _MOST_POINTS))]
        for name, p in curves.items()
    }


def _read_log(path: Path) -> dict[tuple[str, int], list[float]]:
    values = defaultdict(list)
    with path.open(newline="", encoding="utf-8") as file:
        for row in csv.DictReader(line for line in file if line[-1] == "\n"):  # skip a cut line
            for name, value in row.items():
                if value and name not in ("epoch", "step"):
                    values[name, int(row["step"])].append(float(value))
    return values
