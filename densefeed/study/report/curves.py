"""A run's learning curves, from its CSV logs: one for each time that it was started."""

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
    """Give a resumed run in a new folder the start of its curves."""
    if (earlier / ".hydra").is_dir() and not (run / LOGS).exists():
        for log in earlier.glob(_FILES):
            write_bytes(run / log.relative_to(earlier), log.read_bytes())


def read_curves(run: Path) -> dict[str, list[list[float]]]:
    """Each logged value as [step, value] pairs, thinned by averaging."""
    values: dict[tuple[str, int], list[float]] = {}
    for log in sorted(run.glob(_FILES), key=lambda p: (len(str(p)), p)):
        later = _read_log(log)
        # What an earlier start logged after its last checkpoint has been done again. Its first
        # step may be shared: trained before the stop, and validated after it.
        first = min((step for _, step in later), default=math.inf)
        values = {key: logged for key, logged in values.items() if key[1] <= first} | later
    series: dict[str, list[list[float]]] = defaultdict(list)
    for (name, step), logged in values.items():
        series[name] += [[float(step), value] for value in logged]
    return {
        name: [part.mean(0).tolist() for part in np.array_split(p, min(len(p), _MOST_POINTS))]
        for name, p in series.items()
    }


def _read_log(path: Path) -> dict[tuple[str, int], list[float]]:
    values = defaultdict(list)
    with path.open(newline="", encoding="utf-8") as file:
        for row in csv.DictReader(line for line in file if line[-1] == "\n"):  # a kill cuts one
            for name, value in row.items():
                if value and name not in ("epoch", "step"):
                    values[name, int(row["step"])].append(float(value))
    return values
