"""A run's learning curves, from its CSV logs: one for each time that it was started."""

import csv
from collections import defaultdict
from pathlib import Path

import numpy as np

from densefeed.formats.files import write_bytes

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
    rows: list[dict[str, str]] = []
    for log in sorted(run.glob(_FILES), key=lambda p: (len(str(p)), p)):
        with log.open(newline="", encoding="utf-8") as file:
            later = list(
                csv.DictReader(line for line in file if line[-1] == "\n")
            )  # a kill cuts one
        # What an earlier start logged after its last checkpoint has been done again.
        rows = [
            row for row in rows if not later or int(row["step"]) < int(later[0]["step"])
        ] + later
    series = defaultdict(list)
    for row in rows:
        for name, value in row.items():
            if value and name not in ("epoch", "step"):
                series[name].append([float(row["step"]), float(value)])
    return {
        name: [part.mean(0).tolist() for part in np.array_split(p, min(len(p), _MOST_POINTS))]
        for name, p in series.items()
    }
