"""The official average precision of KITTI's object benchmark."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from densefeed.errors import ConfigError, suggest, warn
from densefeed.formats.kitti_objects import KittiObjects
from densefeed.metrics import kitti_matching as rules
from densefeed.metrics.kitti_matching import Frames, Matching
from densefeed.metrics.scores import Scores, shown
from densefeed.samples import Array

CLASSES = ("Car", "Pedestrian", "Cyclist")
SWAPPED_SIZES = (
    "Most cars in the results are far taller than long. If their sizes are in the order l, h, w,"
    " write them as KITTI does: h, w, l."
)

_LEVELS = ("easy", "moderate", "hard")
_AVERAGED = {"ap_r40": slice(1, None), "ap_r11": slice(None, None, 4)}
_NO_ALPHA = -10
_CODES = {name: code for code, name in enumerate(rules.TYPES)}


class KittiScores(Scores):
    """`{ap_r40,ap_r11}/{bbox,bev,3d,aos}/<class>/{easy,moderate,hard}`, in percent.

    `aos` is absent if a result has an alpha of -10. A frame's `mistakes` are its missed labels and
    false positives, in 3D at moderate difficulty, at the score where each class's F1 is best. If
    no result has a size, they are those of the 2D boxes.
    """

    sample_figure = "mistakes"

    def __init__(self, classes: Sequence[str] = CLASSES, **metric_options: Any) -> None:
        super().__init__(**metric_options)
        self.classes = (classes,) if isinstance(classes, str) else tuple(dict.fromkeys(classes))
        for name in self.classes or ("",):
            if name not in CLASSES:
                raise ConfigError(f"KITTI scores no class {name!r}. {suggest(name, CLASSES)}")
        self.headline = f"ap_r40/3d/{self.classes[0]}/moderate"

    def update(self, id: str, prediction: KittiObjects, labels: KittiObjects) -> None:
        """One frame's results and labels. A frame with no results must be given too."""
        tables = _table(labels, "labels", 14), _table(prediction, "results", 15)
        self._keep(id, tables[0].size, *tables)

    def compute(self) -> dict[str, float]:
        frames, curves, scarce = _frames(self._read()[1]), {}, {}
        for name, kind, level in itertools.product(self.classes, rules.OVERLAPS, range(3)):
            matching = Matching(frames, name.lower(), level, kind)
            curves[kind, name, level], orientation = _curves(matching)
            if kind == "bbox" and _NO_ALPHA not in frames.results[:, rules.ALPHA]:
                curves["aos", name, level] = orientation
            if (count := matching.valid.sum()) < rules.SLOTS:
                scarce[f"{name} {_LEVELS[level]}"] = count
        if scarce:
            counts = ", ".join(f"{where} has {count}" for where, count in scarce.items())
            warn(
                f"KITTI's AP needs {rules.SLOTS} labels to fill its recall points, but {counts}."
                " Even perfect results score below 100 there. Score more frames."
            )
        _warn_of_slips(frames, self.classes)
        return {
            f"{points}/{kind}/{name}/{_LEVELS[level]}": 100 * float(curve[slots].mean())
            for points, slots in _AVERAGED.items()
            for (kind, name, level), curve in curves.items()
        }

    def table(self) -> list[list[str]]:
        figures = self.compute()
        columns = list(itertools.product(_AVERAGED, _LEVELS))
        rows = [["class", "AP %", *(f"{points[3:].upper()} {level}" for points, level in columns)]]
        for name, kind in itertools.product(self.classes, (*rules.OVERLAPS, "aos")):
            keys = [f"{points}/{kind}/{name}/{level}" for points, level in columns]
            if keys[0] in figures:
                rows.append([name, kind, *(shown(figures[key]) for key in keys)])
        return rows

    def has_swapped_sizes(self) -> bool:
        """Whether the results seem to give their sizes as l, h, w."""
        with self._pooled():
            return _cars_stand_upright(_frames(self._read()[1]))

    def _sample_figures(self, records: list[Array]) -> Array:
        frames, mistakes = _frames(records), np.zeros(len(records))
        kind = "3d" if (frames.results[:, rules.H] > 0).any() else "bbox"
        for name in self.classes:
            matching = Matching(frames, name.lower(), _LEVELS.index("moderate"), kind)
            found = matching.mistakes(_best_threshold(matching))
            mistakes += np.bincount(found, minlength=len(records))
        return mistakes


def _table(objects: KittiObjects, role: str, columns: int) -> Array:
    types, numbers = objects[0], np.asarray(objects[1])
    if numbers.shape != (len(types), columns):
        raise ConfigError(
            f"The {role} have {len(types)} types and numbers {list(numbers.shape)}, but need"
            f" [{len(types)},{columns}]. Give the results first, with their scores."
        )
    if not np.isfinite(numbers).all():
        raise ConfigError(f"The {role} hold a number that is not finite. Leave such boxes out.")
    return np.column_stack([[_CODES.get(name.lower(), -1) for name in types], numbers])


def _frames(records: list[Array]) -> Frames:
    parts = [(own[1 : 1 + int(own[0])], own[1 + int(own[0]) :]) for own in records]
    return rules.join([(one.reshape(-1, 15), other.reshape(-1, 16)) for one, other in parts])


def _curves(matching: Matching) -> Array:
    """float64 [2,41]: precision and orientation similarity, each the best from its slot onwards."""
    curves = np.zeros((2, rules.SLOTS))
    for slot, threshold in enumerate(matching.thresholds()):
        true, false, alike = matching.tally(threshold)
        curves[:, slot] = np.divide((true, alike), max(true + false, 1))
    return np.maximum.accumulate(curves[:, ::-1], 1)[:, ::-1]


def _best_threshold(matching: Matching) -> float:
    def half_f1(threshold: float) -> float:
        true, false, _ = matching.tally(threshold)
        return true / (true + false + int(matching.valid.sum()))

    return max(matching.thresholds(), key=half_f1, default=-np.inf)


def _warn_of_slips(frames: Frames, classes: Sequence[str]) -> None:
    labels, results = frames.labels.T, frames.results.T
    absent = set(labels[rules.TYPE]) - set(results[rules.TYPE])
    if unseen := [name for name in classes if _CODES[name.lower()] in absent]:
        warn(
            f"No result has the type {' or '.join(unseen)}, so its AP is 0. If the model does find"
            " that class, give it KITTI's name."
        )
    if _cars_stand_upright(frames):
        warn(SWAPPED_SIZES)


def _cars_stand_upright(frames: Frames) -> bool:
    cars = frames.results[frames.results[:, rules.TYPE] == _CODES["car"]]
    return bool(2 * (cars[:, rules.H] > 1.5 * np.abs(cars[:, rules.L])).sum() > len(cars))
