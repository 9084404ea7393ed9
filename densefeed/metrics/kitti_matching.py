"""Which result takes which label, by the rules of KITTI's object benchmark.

Only pairs of one frame that overlap are kept, so that all frames are matched in a single pass.
"""

from typing import NamedTuple

import numpy as np

from densefeed.compiled import kernel
from densefeed.metrics.overlap import shared_ground
from densefeed.samples import Array

TYPES = ("car", "pedestrian", "cyclist", "van", "person_sitting", "dontcare")
OVERLAPS = ("bbox", "bev", "3d")
SLOTS = 41
# A table's columns are those of the text, with the type as its place in `TYPES`, or -1.
TYPE, TRUNCATION, OCCLUSION, ALPHA, LEFT, TOP, RIGHT, BOTTOM, H, W, L, X, Y, Z, RY, SCORE = range(
    16
)

_DONT_CARE = TYPES.index("dontcare")
_NEIGHBOURS = {"car": "van", "pedestrian": "person_sitting"}
# Each level's least 2D height, most occlusion and most truncation.
_LEVELS = ((40, 0, 0.15), (25, 1, 0.3), (25, 2, 0.5))
_LOWEST_LIMIT = 0.5


class Frames(NamedTuple):
    """The tables of all frames joined, and the pairs that may match, by label and then by result.

    Attributes:
        labels: float64 [G,15].
        results: float64 [K,16].
        pairs: int64 [2,P]: rows of `labels`, and of `results`.
        overlaps: float64 [3,P], in the order of `OVERLAPS`.
    """

    labels: Array
    results: Array
    label_frames: Array
    result_frames: Array
    pairs: Array
    overlaps: Array


def join(tables: list[tuple[Array, Array]]) -> Frames:
    """`tables` holds each frame's labels and results."""
    tables = [*tables, (np.empty((0, 15)), np.empty((0, 16)))]  # so that there is one to join
    sizes = np.array([(len(labels), len(results)) for labels, results in tables])
    labels, results = map(np.concatenate, zip(*tables, strict=True))
    pairs, overlaps = [], []
    for end, size in zip(sizes.cumsum(0), sizes, strict=True):
        start = end - size
        own = _overlaps(labels[start[0] : end[0]], results[start[1] : end[1]])
        near = (own > _LOWEST_LIMIT).any(0)
        pairs.append(np.nonzero(near) + start[:, None])
        overlaps.append(own[:, near])
    label_frames, result_frames = (np.arange(len(tables)).repeat(own) for own in sizes.T)
    joined = np.concatenate(pairs, 1), np.concatenate(overlaps, 1)
    return Frames(labels, results, label_frames, result_frames, *joined)


class Matching:
    """One class at one difficulty (0 to 2), by one of `OVERLAPS`.

    Attributes:
        valid: bool [G]: the labels that must be found. Other labels of the class and of its
            neighbour only use a result up, as do results of any class that are too small.
    """

    def __init__(self, frames: Frames, name: str, level: int, overlap: str) -> None:
        labels, results = frames.labels.T, frames.results.T
        height, hidden, cut = _LEVELS[level]
        own = labels[TYPE] == TYPES.index(name)
        related = own | (labels[TYPE] == TYPES.index(_NEIGHBOURS.get(name, name)))
        plain = (labels[OCCLUSION] <= hidden) & (labels[TRUNCATION] <= cut)
        self.valid = own & plain & (labels[BOTTOM] - labels[TOP] > height)
        small = np.abs(results[BOTTOM] - results[TOP]) < height
        live = ~small & (results[TYPE] == TYPES.index(name))

        overlaps = frames.overlaps[OVERLAPS.index(overlap)]
        near = overlaps > (0.7 if name == "car" else _LOWEST_LIMIT)
        label, result = frames.pairs
        self._blamed = live.copy()  # a false positive, unless it is taken
        self._blamed[result[near & (labels[TYPE, label] == _DONT_CARE)]] = False
        kept = near & related[label] & (live | small)[result]
        self._label, self._result = label, result = label[kept], result[kept]
        self._counts = self.valid[label] & live[result]
        self._closeness = overlaps[kept] * live[result]
        self._alike = (1 + np.cos(labels[ALPHA, label] - results[ALPHA, result])) / 2
        self._frames, self._scores = frames, results[SCORE].copy()

    def thresholds(self) -> list[float]:
        """Up to 41 scores, falling, at about equal steps of recall."""
        scores = self._scores[self._result]
        hits = self._taken(scores, np.ones(len(scores), bool)) & self._counts
        ranked, needed = np.sort(scores[hits])[::-1].tolist(), int(self.valid.sum())
        chosen, recall = [], 0.0
        for found, score in enumerate(ranked, start=1):
            if found == len(ranked) or (found + 1) / needed - recall >= recall - found / needed:
                chosen.append(score)
                recall += 1 / (SLOTS - 1)  # by addition, as its rounding decides ties
        return chosen

    def tally(self, threshold: float) -> tuple[int, int, float]:
        """True and false positives, and the former's summed similarity of orientation."""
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
        false = confident & self._blamed
        false[self._result[taken]] = False
        return taken, false

    def _taken(self, merit: Array, allowed: Array) -> Array:
        return _take(self._label, self._result, merit, allowed, len(self._scores))


@kernel
def _take(label: Array, result: Array, merit: Array, allowed: Array, results: int) -> Array:
    """bool [P]: each label in turn takes its free result of most merit, the first among ties."""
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
    picture = (row[RIGHT] - row[LEFT]) * (row[BOTTOM] - row[TOP])
    return picture, row[L] * row[W], row[H] * row[L] * row[W]
