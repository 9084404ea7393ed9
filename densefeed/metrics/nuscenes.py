"""The official figures of nuScenes' detection task (its configuration detection_cvpr_2019)."""

from typing import Any

import numpy as np

from densefeed.errors import warn
from densefeed.formats.nuscenes import CLASSES, RACK, GlobalBoxes
from densefeed.formats.nuscenes_tables import rotations
from densefeed.metrics.base import Scores, formatted
from densefeed.samples import Array

_NUMBERS = {name: number for number, name in enumerate(CLASSES)}
_RANGES = np.array([50, 50, 50, 50, 50, 30, 40, 40, 40, 30])  # metres from the car, by class
_CYCLES, _BARRIER = [_NUMBERS["motorcycle"], _NUMBERS["bicycle"]], _NUMBERS["barrier"]
_LIMITS = (0.5, 1.0, 2.0, 4.0)  # metres between the centres of a match
_ERRORS_AT = 2  # the index of the limit at which the errors are measured
_ERRORS = ("ate", "ase", "aoe", "ave", "aae")
_UNDEFINED = {"traffic_cone": ("aoe", "ave", "aae"), "barrier": ("ave", "aae")}
_RECALLS = np.linspace(0, 1, 101)
_FIRST, _LEAST_PRECISION = 11, 0.1  # recall and precision count only above 10%
# A result's row holds its class, its score, a hit flag for each of `_LIMITS`, and its `_ERRORS`.
_CLASS, _SCORE, _HITS, _WIDTH = 0, 1, 2, 11


class NuScenesScores(Scores):
    """`nds` and `map` from 0 to 1, and the mean errors `mate`, `mase`, `maoe`, `mave` and `maae`.

    Each class has `ap/<class>`, `ap/<class>/<metres>`, and errors such as `ate/<class>`, which are
    NaN where they are undefined. A frame's `missed` labels have no result within 2 m.
    """

    headline = "nds"
    sample_figure = "missed"

    def update(self, id: str, prediction: GlobalBoxes, labels: GlobalBoxes, ego: Array) -> None:
        """Count one frame, even one with no results. `ego` is the car's global position."""
        assert prediction.scores is not None
        assert labels.points is not None
        found, classes = _scored(prediction, labels, ego)
        ranks = np.argsort(prediction.scores[found], kind="stable")[::-1]  # the later of a tie wins
        found, classes = found[ranks], classes[ranks]
        true, true_classes = _scored(labels, labels, ego, labels.points.any(1))
        offsets = prediction.centres[found, None, :2] - labels.centres[true, :2]
        gaps = np.where(classes[:, None] == true_classes, np.linalg.norm(offsets, axis=2), np.inf)
        matches = np.array([_match(gaps, limit) for limit in _LIMITS])
        hit, errors = matches[_ERRORS_AT] >= 0, np.zeros((len(found), len(_ERRORS)))
        pairs = found[hit], true[matches[_ERRORS_AT, hit]]
        errors[hit] = _errors(prediction, labels, *pairs, classes[hit] == _BARRIER)
        table = np.column_stack([classes, prediction.scores[found], matches.T >= 0, errors])
        self.keep(id, prediction.position, np.bincount(true_classes, minlength=len(CLASSES)), table)

    def compute(self) -> dict[str, float]:
        # Of results with equal scores, the devkit takes the later one in the file first.
        entries = sorted(self.kept()[1], key=lambda entry: entry[0])[::-1]
        counts = sum((_counts(entry) for entry in entries), np.zeros(len(CLASSES)))
        results = np.concatenate([np.empty((0, _WIDTH)), *map(_results, entries)])
        figures = {}
        for number, name in enumerate(CLASSES):
            rows = results[results[:, _CLASS] == number]
            rows = rows[np.argsort(-rows[:, _SCORE], kind="stable")]
            aps = [_average_precision(rows[:, _HITS + k], counts[number]) for k in range(4)]
            figures[f"ap/{name}"] = float(np.mean(aps))
            figures |= {f"ap/{name}/{limit}": ap for limit, ap in zip(_LIMITS, aps, strict=True)}
            for kind, error in zip(_ERRORS, _mean_errors(rows, counts[number]), strict=True):
                figures[f"{kind}/{name}"] = np.nan if kind in _UNDEFINED.get(name, ()) else error
        if unseen := [name for name, count in zip(CLASSES, counts, strict=True) if not count]:
            warn(
                f"No label of {', '.join(unseen)} is scored here, and nuScenes counts such a class"
                " with an AP of 0. Only figures on the whole of val compare with published ones."
            )
        means = {
            f"m{kind}": float(np.nanmean([figures[f"{kind}/{name}"] for name in CLASSES]))
            for kind in ("ap", *_ERRORS)
        }
        nds = (5 * means["map"] + sum(max(0, 1 - means[f"m{kind}"]) for kind in _ERRORS)) / 10
        return {"nds": nds} | means | figures

    def table(self) -> list[list[str]]:
        figures, kinds = self.compute(), ("ap", *_ERRORS)
        rows = [["class", *map(str.upper, kinds)]]
        for name in CLASSES:
            rows.append([name, *(formatted(figures[f"{kind}/{name}"], 4) for kind in kinds)])
        rows.append(["mean", *(formatted(figures[f"m{kind}"], 4) for kind in kinds)])
        return [*rows, ["NDS", formatted(figures["nds"], 4), *[""] * len(_ERRORS)]]

    def sample_figures(self, entries: list[Array]) -> list[float]:
        return [_counts(e).sum() - _results(e)[:, _HITS + _ERRORS_AT].sum() for e in entries]


def _counts(entry: Array) -> Array:
    return entry[1 : 1 + len(CLASSES)]


def _results(entry: Array) -> Array:
    return entry[1 + len(CLASSES) :].reshape(-1, _WIDTH)


def _scored(
    boxes: GlobalBoxes, labels: GlobalBoxes, ego: Array, among: Any = True
) -> tuple[Array, Array]:
    """The rows and classes of the boxes in their class's range, except cycles in a rack."""
    classes = np.array([_NUMBERS.get(name, -1) for name in boxes.names], np.int64)
    near = np.linalg.norm(boxes.centres[:, :2] - ego[:2], axis=1) < _RANGES[classes]
    kept = among & near & (classes >= 0)
    for rack in (row for row, name in enumerate(labels.names) if name == RACK):
        local = (boxes.centres - labels.centres[rack]) @ rotations(labels.rotations[[rack]])[0]
        inside = (2 * np.abs(local) <= labels.sizes[rack, [1, 0, 2]]).all(1)
        kept &= ~(inside & np.isin(classes, _CYCLES))
    return np.flatnonzero(kept), classes[kept]


def _match(gaps: Array, limit: float) -> Array:
    """int64 [K]: the nearest free label within the limit, or -1, for each result in turn."""
    results, labels = np.nonzero(gaps < limit)
    order = np.lexsort((gaps[results, labels], results))
    matches, taken = np.full(len(gaps), -1), set()
    for result, label in zip(results[order].tolist(), labels[order].tolist(), strict=True):
        if label not in taken and matches[result] < 0:
            matches[result] = label
            taken.add(label)
    return matches


def _errors(
    prediction: GlobalBoxes, labels: GlobalBoxes, found: Array, true: Array, symmetric: Array
) -> Array:
    """[M,5] for the matched rows; NaN where a velocity or a label's attribute is unknown."""

    def yaws(quaternions: Array) -> Array:
        heading = rotations(quaternions)[:, :, 0]
        return np.asarray(np.arctan2(heading[:, 1], heading[:, 0]))

    ours, theirs = prediction.sizes[found], labels.sizes[true]
    shared = np.minimum(ours, theirs).prod(1)
    period = np.where(symmetric, np.pi, 2 * np.pi)
    turn = yaws(labels.rotations[true]) - yaws(prediction.rotations[found])
    columns = (
        np.linalg.norm(prediction.centres[found, :2] - labels.centres[true, :2], axis=1),
        1 - shared / (ours.prod(1) + theirs.prod(1) - shared),
        np.abs((turn + period / 2) % period - period / 2),
        np.linalg.norm(prediction.velocities[found, :2] - labels.velocities[true, :2], axis=1),
        [
            prediction.attributes[k] != labels.attributes[g] if labels.attributes[g] else np.nan
            for k, g in zip(found, true, strict=True)
        ],
    )
    return np.column_stack(columns)


def _average_precision(hits: Array, labels: float) -> float:
    if not hits.any():
        return 0.0
    found = hits.cumsum()
    precision = np.interp(_RECALLS, found / labels, found / np.arange(1, len(hits) + 1), right=0)
    return float((precision[_FIRST:] - _LEAST_PRECISION).clip(0).mean() / (1 - _LEAST_PRECISION))


def _mean_errors(results: Array, labels: float) -> list[float]:
    """Each error's running mean over the matches, averaged over the recalls that are reached."""
    hits, means = results[:, _HITS + _ERRORS_AT], [1.0] * len(_ERRORS)
    if not hits.any():
        return means
    scores = np.interp(_RECALLS, hits.cumsum() / labels, results[:, _SCORE], right=0)
    reached = scores[_FIRST : np.flatnonzero(scores).max(initial=0) + 1]
    matched = results[hits > 0]
    for number, errors in enumerate(matched[:, -len(_ERRORS) :].T):
        if len(reached) and (known := (~np.isnan(errors)).cumsum())[-1]:
            running = np.nancumsum(errors) / known.clip(1)
            means[number] = float(np.interp(reached, matched[::-1, _SCORE], running[::-1]).mean())
    return means
