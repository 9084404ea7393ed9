"""The official average precision of KITTI's object benchmark, and its rules for matching boxes.

Only the overlapping pairs within each frame are kept, so all frames are matched in a single pass.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from densefeed.compiled import kernel
from densefeed.errors import ConfigError, suggest, warn
from densefeed.formats.kitti_objects import KittiObjects
from densefeed.metrics.base import Scores, formatted
from densefeed.metrics.boxes import shared_ground
from densefeed.samples import Array

CLASSES = ("Car", "Pedestrian", "Cyclist")
SWAPPED_SIZES = (
    "Most cars in the results are far taller than long. If their sizes are in the order l, h, w,"
    " write them as KITTI does: h, w, l."
)

TYPES = ("car", "pedestrian", "cyclist", "van", "person_sitting", "dontcare")
OVERLAPS = ("bbox", "bev", "3d")
SLOTS = 41  # recall points
# The columns of a label or result file. TYPE holds an index into `TYPES`, or -1 for another type.
TYPE, TRUNCATION, OCCLUSION, ALPHA, LEFT, TOP, RIGHT, BOTTOM = range(8)
H, W, L, X, Y, Z, RY, SCORE = range(8, 16)

_DONT_CARE = TYPES.index("dontcare")
_NEIGHBOURS = {"car": "van", "pedestrian": "person_sitting"}
# Each difficulty's minimum 2D height, maximum occlusion and maximum truncation.
_LEVEL_LIMITS = ((40, 0, 0.15), (25, 1, 0.3), (25, 2, 0.5))
_LOWEST_LIMIT = 0.5
_LEVELS = ("easy", "moderate", "hard")
_AVERAGED = {"ap_r40": slice(1, None), "ap_r11": slice(None, None, 4)}
_NO_ALPHA = -10
_CODES = {name: code for code, name in enumerate(TYPES)}


class Frames(NamedTuple):
    """The labels and results of all frames, and the pairs of them that may match.

    Attributes:
        labels: float64 [G,15].
        results: float64 [K,16].
        pairs: int64 [2,P]: rows of `labels` and of `results`, sorted by label and then by result.
        overlaps: float64 [3,P], in the order of `OVERLAPS`.
    """

    labels: Array
    results: Array
    label_frames: Array
    result_frames: Array
    pairs: Array
    overlaps: Array


def _frames(entries: list[Array]) -> Frames:
    """Join the frames that `KittiScores.update` kept."""
    parts = [np.split(entry[1:], [int(entry[0])]) for entry in entries]
    arrays = [(labels.reshape(-1, 15), results.reshape(-1, 16)) for labels, results in parts]
    arrays.append((np.empty((0, 15)), np.empty((0, 16))))  # so that there is one to join
    sizes = np.array([(len(labels), len(results)) for labels, results in arrays])
    labels, results = map(np.concatenate, zip(*arrays, strict=True))
    pairs, overlaps = [], []
    for end, size in zip(sizes.cumsum(0), sizes, strict=True):
        start = end - size
        frame = _overlaps(labels[start[0] : end[0]], results[start[1] : end[1]])
        near = (frame > _LOWEST_LIMIT).any(0)
        pairs.append(np.nonzero(near) + start[:, None])
        overlaps.append(frame[:, near])
    label_frames, result_frames = (np.arange(len(arrays)).repeat(n) for n in sizes.T)
    joined = np.concatenate(pairs, 1), np.concatenate(overlaps, 1)
    return Frames(labels, results, label_frames, result_frames, *joined)


class Matching:
    """Matches one class at one difficulty (0 to 2), using one of the `OVERLAPS`.

    Attributes:
        valid: bool [G]: the labels that must be found. A match counts as neither true nor false if
            its label is too difficult or of the neighbouring class, or its result is too small.
    """

    def __init__(self, frames: Frames, name: str, level: int, overlap: str) -> None:
        labels, results = frames.labels.T, frames.results.T
        height, occlusion, truncation = _LEVEL_LIMITS[level]
        of_class = labels[TYPE] == TYPES.index(name)
        related = of_class | (labels[TYPE] == TYPES.index(_NEIGHBOURS.get(name, name)))
        visible = (labels[OCCLUSION] <= occlusion) & (labels[TRUNCATION] <= truncation)
        self.valid = of_class & visible & (labels[BOTTOM] - labels[TOP] > height)
        small = np.abs(results[BOTTOM] - results[TOP]) < height
        eligible = ~small & (results[TYPE] == TYPES.index(name))

        overlaps = frames.overlaps[OVERLAPS.index(overlap)]
        near = overlaps > (0.7 if name == "car" else _LOWEST_LIMIT)
        label, result = frames.pairs
        self._penalised = eligible.copy()  # each is a false positive unless a label takes it
        self._penalised[result[near & (labels[TYPE, label] == _DONT_CARE)]] = False
        kept = near & related[label] & (eligible | small)[result]
        label, result = label[kept], result[kept]
        self._label, self._result = label, result
        self._counts = self.valid[label] & eligible[result]  # the pairs that can be true positives
        self._closeness = overlaps[kept] * eligible[result]
        self._alike = (1 + np.cos(labels[ALPHA, label] - results[ALPHA, result])) / 2
        self._frames, self._scores = frames, results[SCORE].copy()

    def thresholds(self) -> list[float]:
        """Up to 41 score thresholds in falling order, at about equal steps of recall."""
        scores = self._scores[self._result]
        hits = self._taken(scores, np.ones(len(scores), bool)) & self._counts
        ranked, needed = np.sort(scores[hits])[::-1].tolist(), int(self.valid.sum())
        chosen, recall = [], 0.0
        for found, score in enumerate(ranked, start=1):
            if found == len(ranked) or (found + 1) / needed - recall >= recall - found / needed:
                chosen.append(score)
                recall += 1 / (SLOTS - 1)  # summed as in the devkit, since rounding decides ties
        return chosen

    def tally(self, threshold: float) -> tuple[int, int, float]:
        """The true positives, the false positives, and the summed orientation similarity."""
        taken, false = self._at(threshold)
        hits = taken & self._counts
        return int(hits.sum()), int(np.count_nonzero(false)), float(self._alike[hits].sum())

    def mistakes(self, threshold: float) -> Array:
        """int64 [M]: the frame of each missed label, and of each false positive."""
        taken, false = self._at(threshold)
        missed = self.valid.copy()
        missed[self._label[taken]] = False
        return np.append(self._frames.label_frames[missed], self._frames.result_frames[false])

    def _at(self, threshold: float) -> tuple[Array, Array]:
        """bool [P] and [K]: the pairs that match, and the false positives."""
        confident = self._scores >= threshold
        taken = self._taken(self._closeness, confident[self._result])
        false = confident & self._penalised
        false[self._result[taken]] = False
        return taken, false

    def _taken(self, merit: Array, allowed: Array) -> Array:
        return _take(self._label, self._result, merit, allowed, len(self._scores))


class KittiScores(Scores):
    """`{ap_r40,ap_r11}/{bbox,bev,3d,aos}/<class>/{easy,moderate,hard}`, in percent.

    `aos` is absent if a result has an alpha of -10. A frame's `mistakes` are its missed labels and
    false positives, in 3D at moderate difficulty, at the score where each class's F1 is best. If
    no result has a size, they are those of the 2D boxes.

    A match needs an overlap above 0.7 for cars and 0.5 for pedestrians and cyclists, in the
    camera's frame. DontCare regions and neighbouring classes are handled as in the devkit. A class
    with no results or no labels scores 0.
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
        arrays = _rows(labels, "labels", 14), _rows(prediction, "results", 15)
        self.keep(id, arrays[0].size, *arrays)

    def compute(self) -> dict[str, float]:
        frames = _frames(self.kept()[1])
        curves, scarce = {}, {}
        for name, kind, level in itertools.product(self.classes, OVERLAPS, range(3)):
            matching = Matching(frames, name.lower(), level, kind)
            curves[kind, name, level], orientation = _curves(matching)
            if kind == "bbox" and _NO_ALPHA not in frames.results[:, ALPHA]:
                curves["aos", name, level] = orientation
            if (count := matching.valid.sum()) < SLOTS:
                scarce[f"{name} {_LEVELS[level]}"] = count
        if scarce:
            counts = ", ".join(f"{where} has {count}" for where, count in scarce.items())
            warn(
                f"KITTI's AP needs {SLOTS} labels to fill its recall points, but {counts}."
                " Even perfect results score below 100 there. Score more frames."
            )
        _warn_of_mistakes(frames, self.classes)
        return {
            f"{points}/{kind}/{name}/{_LEVELS[level]}": 100 * float(curve[slots].mean())
            for points, slots in _AVERAGED.items()
            for (kind, name, level), curve in curves.items()
        }

    def table(self) -> list[list[str]]:
        figures = self.compute()
        columns = list(itertools.product(_AVERAGED, _LEVELS))
        rows = [["class", "AP %", *(f"{points[3:].upper()} {level}" for points, level in columns)]]
        for name, kind in itertools.product(self.classes, (*OVERLAPS, "aos")):
            keys = [f"{points}/{kind}/{name}/{level}" for points, level in columns]
            if keys[0] in figures:
                rows.append([name, kind, *(formatted(figures[key]) for key in keys)])
        return rows

    def has_swapped_sizes(self) -> bool:
        """Whether the results seem to give their sizes as l, h, w."""
        with self._pooled():
            return _cars_stand_upright(_frames(self.kept()[1]))

    def sample_figures(self, entries: list[Array]) -> Array:
        frames, mistakes = _frames(entries), np.zeros(len(entries))
        kind = "3d" if (frames.results[:, H] > 0).any() else "bbox"
        for name in self.classes:
            matching = Matching(frames, name.lower(), _LEVELS.index("moderate"), kind)
            found = matching.mistakes(_best_threshold(matching))
            mistakes += np.bincount(found, minlength=len(entries))
        return mistakes


def _rows(objects: KittiObjects, role: str, columns: int) -> Array:
    types, numbers = objects[0], np.asarray(objects[1])
    if numbers.shape != (len(types), columns):
        raise ConfigError(
            f"The {role} have {len(types)} types and numbers {list(numbers.shape)}, but need"
            f" [{len(types)},{columns}]. Give the results first, with their scores."
        )
    if not np.isfinite(numbers).all():
        raise ConfigError(f"The {role} hold a number that is not finite. Leave such boxes out.")
    return np.column_stack([[_CODES.get(name.lower(), -1) for name in types], numbers])


def _curves(matching: Matching) -> Array:
    """float64 [2,41]: interpolated precision and orientation similarity at each recall point."""
    curves = np.zeros((2, SLOTS))
    for slot, threshold in enumerate(matching.thresholds()):
        true, false, alike = matching.tally(threshold)
        curves[:, slot] = np.divide((true, alike), max(true + false, 1))
    return np.maximum.accumulate(curves[:, ::-1], 1)[:, ::-1]


def _best_threshold(matching: Matching) -> float:
    def half_f1(threshold: float) -> float:
        true, false, _ = matching.tally(threshold)
        return true / (true + false + int(matching.valid.sum()))

    return max(matching.thresholds(), key=half_f1, default=-np.inf)


def _warn_of_mistakes(frames: Frames, classes: Sequence[str]) -> None:
    labels, results = frames.labels.T, frames.results.T
    absent = set(labels[TYPE]) - set(results[TYPE])
    if unseen := [name for name in classes if _CODES[name.lower()] in absent]:
        message = f"No result has the type {' or '.join(unseen)}, so its AP is 0."
        if -1 in results[TYPE]:
            message += (
                " Some results have a type that KITTI does not score. If that is your name for"
                " this class, give it KITTI's name."
            )
        else:
            message += " The model detected no such object, and may need more training."
        warn(message)
    if _cars_stand_upright(frames):
        warn(SWAPPED_SIZES)


def _cars_stand_upright(frames: Frames) -> bool:
    cars = frames.results[frames.results[:, TYPE] == _CODES["car"]]
    return bool(2 * (cars[:, H] > 1.5 * np.abs(cars[:, L])).sum() > len(cars))


@kernel
def _take(label: Array, result: Array, merit: Array, allowed: Array, results: int) -> Array:
    """bool [P]: each label in turn takes the first unmatched result with the highest `merit`."""
    taken, used, best = np.zeros(len(label), np.bool_), np.zeros(results, np.bool_), -1
    for pair in range(len(label)):
        if allowed[pair] and not used[result[pair]] and (best < 0 or merit[pair] > merit[best]):
            best = pair
        if best >= 0 and (pair + 1 == len(label) or label[pair + 1] != label[pair]):
            taken[best] = used[result[best]] = True
            best = -1
    return taken


@kernel
def _overlaps(labels: Array, results: Array) -> Array:
    """float64 [3,G,K]: IoU, or with a DontCare label, the share of the result that it covers."""
    overlaps, boxes = np.zeros((3, len(labels), len(results))), np.zeros((2, 7))
    for g in range(len(labels)):
        for k in range(len(results)):
            label, result = labels[g], results[k]
            for box, row in ((boxes[0], label), (boxes[1], result)):
                box[0], box[1], box[3], box[4], box[6] = row[X], row[Z], row[L], row[W], -row[RY]
            across = min(label[RIGHT], result[RIGHT]) - max(label[LEFT], result[LEFT])
            down = min(label[BOTTOM], result[BOTTOM]) - max(label[TOP], result[TOP])
            tall = min(label[Y], result[Y]) - max(label[Y] - label[H], result[Y] - result[H])
            ground = shared_ground(boxes[0], boxes[1]) if min(result[L], result[W]) > 0 else 0.0
            shared = (max(across, 0.0) * max(down, 0.0), ground, ground * max(tall, 0.0))
            for kind in range(3):
                if shared[kind] > 0:
                    whole = _extents(result)[kind]
                    if label[TYPE] != _DONT_CARE:
                        whole = whole + _extents(label)[kind] - shared[kind]
                    overlaps[kind, g, k] = shared[kind] / whole
    return overlaps


@kernel
def _extents(row: Array) -> tuple[float, float, float]:
    area_2d = (row[RIGHT] - row[LEFT]) * (row[BOTTOM] - row[TOP])
    return area_2d, row[L] * row[W], row[H] * row[L] * row[W]
