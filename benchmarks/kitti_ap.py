"""KITTI's AP for the whole validation split, from the files' bytes, beside a plain port."""

import time
import zipfile
from pathlib import Path

from benchmarks import plain_kitti_ap as plain
from benchmarks.race import Settings, spread
from densefeed.formats.kitti_objects import decode_labels, decode_results
from densefeed.metrics import KittiScores

Files = dict[str, tuple[bytes, bytes]]


def kitti_ap(data: Path, scratch: Path, settings: Settings) -> None:
    files = validation_files(data)
    ours(dict(list(files.items())[:50]))  # compiles, or loads what was compiled
    sides = {"plain Python": theirs, "densefeed": ours}
    spent: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(settings.rounds):
        figures = []
        for name, side in sides.items():
            start = time.process_time()
            figures.append(side(files))
            spent[name].append(time.process_time() - start)
        one, other = figures
        if one.keys() != other.keys() or any(abs(one[key] - other[key]) > 1e-6 for key in one):
            raise SystemExit("The figures differ from the plain port's.")
    print(f"\n### KITTI's AP of {len(files):,} frames, parsing included; the figures equal\n")
    print("| | CPU seconds | the plain port's time over this |\n|---|---|---|")
    for name, own in spent.items():
        ratios = [slow / mine for slow, mine in zip(spent["plain Python"], own, strict=True)]
        print(f"| {name} | {spread(own, '.2f')} | {spread(ratios, '.1f')} |")


def validation_files(data: Path) -> Files:
    """Each frame's labels, and a PointPillars model's results."""
    folder = data / "lidar/KITTI_AP"
    with (
        zipfile.ZipFile(folder / "gt.zip") as labels,
        zipfile.ZipFile(folder / "pred.zip") as found,
    ):
        return {name: (labels.read(name), found.read(name)) for name in labels.namelist()}


def ours(files: Files) -> dict[str, float]:
    scores = KittiScores()
    for name, (labels, results) in files.items():
        scores.update(name, decode_results(results, name), decode_labels(labels, name))
    return scores.compute()


def theirs(files: Files) -> dict[str, float]:
    return plain.evaluate([[plain.parse(own.decode()) for own in pair] for pair in files.values()])
