"""A run's learning curves, from its CSV logs: one for each time that it was started."""

import csv
import shutil
from collections import defaultdict
from pathlib import Path

import numpy as np

LOGS = "logs"
_MOST_POINTS = 200


def carry_over_logs(earlier: Path, run: Path) -> None:
    """Give a resumed run in a new folder the start of its curves."""
    if (earlier / LOGS).is_dir() and not (run / LOGS).exists():
        shutil.copytree(earlier / LOGS, run / LOGS)


def read_curves(run: Path) -> dict[str, list[list[float]]]:
    """Each logged value as [step, value] pairs, thinned by averaging."""
    rows: list[dict[str, str]] = []
    for log in sorted(run.glob(f"{LOGS}/*/metrics.csv"), key=lambda p: (len(str(p)), p)):
        with log.open(newline="", encoding="utf-8") as file:
            later = list(csv.DictReader(file))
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
