"""Average precision of 3D boxes, for data that has no official benchmark."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from densefeed.compiled import kernel
from densefeed.errors import ConfigError, suggest
from densefeed.metrics.base import Scores, as_float64, by_class, extend, formatted, known_mean
from densefeed.samples import Array

# KITTI and Waymo ask for an IoU of 0.7 for vehicles, and of 0.5 for smaller objects.
_VEHICLE_IOU, _OTHER_IOU, _BEV_IOU = 0.7, 0.5, 0.5
_VEHICLES = {"bus", "car", "lorry", "trailer", "tram", "truck", "van", "vehicle"}
_BANDS, _BAND_LIMITS = ("0-30m", "30-50m", "50m+"), (30, 50)
_HEADINGS = {
    "ap_3d": "3D AP %",
    "aph_3d": "with heading",
    **{f"ap_3d_{band}": band for band in _BANDS},
    "unofficial_bev_ap": "BEV AP %",
}
_CLASS, _SCORE, _HIT, _HEADING, _BAND, _BEV_HIT, _WIDTH = range(7)  # a detection's columns


class BoxScores(Scores):
    """Figures from 0 to 1, each as a mean over the classes and as `<figure>/<class>`.

    `ap_3d` matches boxes by their 3D IoU. `aph_3d` also weights each match by its heading, from 1
    where that is exact to 0 where it is reversed. `ap_3d_0-30m`, `ap_3d_30-50m` and `ap_3d_50m+`
    divide the boxes by their distance from the origin, seen from above. `unofficial_bev_ap` is
    `UnofficialBevAP`. A class with no labels has NaN, and is left out of the mean. Every label
    counts, and the whole interpolated precision-recall curve is used.

    Args:
        min_iou: The 3D IoU that a match needs, for all classes or by class. The default is 0.7 for
            a class whose name ends in the word bus, car, lorry, trailer, tram, truck, van or
            vehicle, and 0.5 for any other.
    """

    headline = "ap_3d"
    sample_figure = "missed"

    def __init__(
        self,
        class_names: Sequence[str],
        min_iou: float | Mapping[str, float] | None = None,
        **metric_options: Any,
    ) -> None:
        super().__init__(**metric_options)
        self.class_names = tuple(class_names)
        self.min_iou = _thresholds(self.class_names, min_iou)

    def update(self, id: str, prediction: Array, labels: Array) -> None:
        """Add one sample.

        `labels` is [G,8]: each box and its class. `prediction` is [K,9]: each box, its class and
        its score. Classes count from 1, and rows of class 0 are ignored.
        """
        found = prediction[prediction[:, 7] > 0]
        found = found[np.argsort(-found[:, 8], kind="stable")]
        boxes, true_boxes = (np.array(a[:, :7], np.float64, order="C") for a in (found, labels))
        classes, true_classes = (a[:, 7].astype(np.int64) for a in (found, labels))
        pairs = (boxes, classes, true_boxes, true_classes)
        matches = match_boxes(*pairs, np.take(self.min_iou, classes - 1), True)
        bev_hits = match_boxes(*pairs, np.full(len(boxes), _BEV_IOU), False) >= 0

        hits = matches >= 0
        heading = np.zeros(len(boxes))
        turn = boxes[hits, 6] - true_boxes[matches[hits], 6]
        heading[hits] = np.abs(turn % (2 * np.pi) - np.pi) / np.pi
        bands, true_bands = _bands(boxes), _bands(true_boxes)
        bands[hits] = true_bands[matches[hits]]  # a pair may straddle the limit between two bands
        counts = np.zeros((len(self.class_names) + 1, len(_BANDS)))
        np.add.at(counts, (true_classes, true_bands), 1)
        self.keep(id, counts[1:], np.column_stack([found[:, 7:], hits, heading, bands, bev_hits]))

    def compute(self) -> dict[str, float]:
        # An entry holds the number of labels of each class and band, and then the detections.
        entries = self.kept()[1]
        size = len(self.class_names) * len(_BANDS)
        counts = sum((entry[:size] for entry in entries), np.zeros(size)).reshape(-1, len(_BANDS))
        found = np.concatenate([[], *(entry[size:] for entry in entries)]).reshape(-1, _WIDTH)
        rows = [
            _class_figures(found[found[:, _CLASS] == number], labels)
            for number, labels in enumerate(counts, start=1)
        ]
        figures: dict[str, float] = {}
        for figure, values in zip(_HEADINGS, np.reshape(rows, (-1, len(_HEADINGS))).T, strict=True):
            figures |= {figure: known_mean(values)} | by_class(figure, self.class_names, values)
        return figures

    def table(self) -> list[list[str]]:
        figures = self.compute()
        rows = [["class", "IoU", *_HEADINGS.values()]]
        for name, iou in zip(self.class_names, self.min_iou, strict=True):
            cells = [formatted(100 * figures[f"{figure}/{name}"]) for figure in _HEADINGS]
            rows.append([name, f"{iou:g}", *cells])
        return [*rows, ["mean", "", *(formatted(100 * figures[f]) for f in _HEADINGS)]]

    def sample_figures(self, entries: list[Array]) -> list[float]:
        size = len(self.class_names) * len(_BANDS)
        return [entry[:size].sum() - entry[size + _HIT :: _WIDTH].sum() for entry in entries]


def _thresholds(
    names: Sequence[str], min_iou: float | Mapping[str, float] | None
) -> tuple[float, ...]:
    given = {} if min_iou is None else min_iou
    if not isinstance(given, Mapping):
        given = dict.fromkeys(names, given)
    for name, iou in given.items():
        if name not in names:
            raise ConfigError(f"min_iou names {name}, which is not a class. {suggest(name, names)}")
        if not 0 < iou <= 1:
            raise ConfigError(f"min_iou is {iou} for {name}, but must be above 0, up to 1.")
    return tuple(float(given.get(name, _usual_threshold(name))) for name in names)


def _usual_threshold(name: str) -> float:
    """The name's last word decides: a fire_truck is a vehicle, and a bus_stop is not."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)
    return _VEHICLE_IOU if words and words[-1].lower() in _VEHICLES else _OTHER_IOU


def _bands(boxes: Array) -> Array:
    return np.digitize(np.hypot(boxes[:, 0], boxes[:, 1]), _BAND_LIMITS)


def _class_figures(found: Array, labels: Array) -> list[float]:
    """One class's figures in the order of `_HEADINGS`. `labels` is its count in each band."""

    def ap(rows: Array, count: float, hit: int = _HIT, weights: Array | None = None) -> float:
        return area_under_curve(rows[:, [_SCORE, hit]], int(count), weights) if count else np.nan

    return [
        ap(found, labels.sum()),
        ap(found, labels.sum(), weights=found[:, _HEADING]),
        *(ap(found[found[:, _BAND] == band], count) for band, count in enumerate(labels)),
        ap(found, labels.sum(), _BEV_HIT),
    ]


class UnofficialBevAP(Metric):
    """Bird's-eye AP from 0 to 1, averaged over the classes that have boxes.

    It is not KITTI's score: every box counts, whatever its difficulty, all classes need the same
    overlap, and the whole interpolated precision-recall curve is used. Detections with equal
    scores enter that curve together, so the order of the samples does not matter.

    Attributes:
        min_iou: The overlap of the rotated ground rectangles that a match needs.
    """

    full_state_update = False
    higher_is_better: bool | None = True
    found: list[Tensor]
    truths: Tensor

    def __init__(self, num_classes: int, min_iou: float = 0.5, **metric_options: Any) -> None:
        super().__init__(**metric_options)
        if not 0 < min_iou <= 1:
            raise ConfigError(f"min_iou is {min_iou}, but must be a number above 0, up to 1.")
        self.num_classes, self.min_iou = num_classes, min_iou
        # Each detection's class, score and hit. The tensors are one-dimensional, so that they can
        # be joined with the empty tensor of a rank that has no detections.
        self.add_state("found", [], dist_reduce_fx="cat")
        self.add_state("truths", torch.zeros(num_classes, dtype=torch.int64), dist_reduce_fx="sum")

    def update(
        self,
        predictions: Sequence[Mapping[str, Tensor]],
        boxes: Tensor,
        box_classes: Tensor,
        is_filler: Tensor,
    ) -> None:
        """Each prediction holds `boxes` [K,7], `classes` [K] from 1 and `scores` [K].

        `boxes` [B,G,7], `box_classes` [B,G] and `is_filler` [B] come from the batch.
        """
        if len(predictions) != len(boxes):
            raise ConfigError(
                f"There are {len(predictions)} predictions for a batch of {len(boxes)}. Give one"
                " for each sample."
            )
        for row in np.flatnonzero(~is_filler.cpu().numpy()).tolist():
            found, classes, scores = self._ranked(predictions[row])
            true_classes = self._classes(box_classes[row], lowest=0)
            needed = np.full(len(found), float(self.min_iou))
            true_boxes = as_float64(boxes[row])
            hits = match_boxes(found, classes, true_boxes, true_classes, needed, False) >= 0
            rows = np.column_stack([classes, scores, hits]).astype(np.float32)
            extend(self.found, torch.from_numpy(rows.ravel()).to(self.device))
            counts = np.bincount(true_classes, minlength=self.num_classes + 1)[1:]
            self.truths += torch.from_numpy(counts).to(self.device)

    def compute(self) -> Tensor:
        found = as_float64(dim_zero_cat(self.found)) if len(self.found) else np.empty(0)
        rows = found.reshape(-1, 3)
        areas = [
            area_under_curve(rows[rows[:, 0] == number, 1:], truths)
            for number, truths in enumerate(self.truths.tolist(), start=1)
            if truths
        ]
        return torch.tensor(sum(areas) / len(areas) if areas else math.nan, device=self.device)

    def _ranked(self, prediction: Mapping[str, Tensor]) -> tuple[Array, Array, Array]:
        keys = [key for key in ("boxes", "classes", "scores") if key in prediction]
        shapes = {key: tuple(prediction[key].shape) for key in keys}
        count = shapes.get("scores", ())[:1]
        if shapes != {"boxes": (*count, 7), "classes": count, "scores": count} or not count:
            raise ConfigError(
                f"A prediction holds {shapes}, but must hold boxes [K,7], classes [K] and scores"
                " [K]."
            )
        scores = as_float64(prediction["scores"].float())
        scores = np.nan_to_num(scores, nan=-np.inf, neginf=-np.inf)
        order = np.argsort(-scores, kind="stable")
        classes = self._classes(prediction["classes"], lowest=1)
        return as_float64(prediction["boxes"])[order], classes[order], scores[order]

    def _classes(self, classes: Tensor, lowest: int) -> Array:
        numbers: Array = classes.long().cpu().numpy()
        if (wrong := numbers[(numbers < lowest) | (numbers > self.num_classes)]).size:
            raise ConfigError(
                f"A box has class {wrong[0]}, but the classes are 1 to {self.num_classes}."
            )
        return numbers


def area_under_curve(found: Array, truths: int, weights: Array | None = None) -> float:
    """The area under the interpolated precision-recall curve, for `truths` labelled boxes.

    `found` is [K,2]: each detection's score, and whether it matched. With `weights` [K], a match
    adds its weight to the precision, in place of 1.
    """
    _, level, sizes = np.unique(-found[:, 0], return_inverse=True, return_counts=True)
    hits = np.bincount(level, found[:, 1], len(sizes))
    earned = hits if weights is None else np.bincount(level, found[:, 1] * weights, len(sizes))
    precision = np.maximum.accumulate((earned.cumsum() / sizes.cumsum())[::-1])[::-1]
    return math.fsum(precision * hits) / truths


@kernel
def match_boxes(
    found: Array, classes: Array, boxes: Array, box_classes: Array, needed: Array, in_3d: bool
) -> Array:
    """int64 [K]: the row of `boxes` that each detection matches, or -1.

    In turn, each detection takes the unmatched box of its class that it overlaps most, if their IoU
    reaches the detection's value in `needed` [K].
    """
    matches, taken = np.full(len(found), -1, np.int64), np.zeros(len(boxes), np.bool_)
    for k in range(len(found)):
        best, most = -1, 0.0
        for g in range(len(boxes)):
            if box_classes[g] == classes[k] and not taken[g]:
                iou = _iou(found[k], boxes[g], in_3d)
                if iou > most:
                    best, most = g, iou
        # The tolerance lets a box match itself at an IoU of 1, despite rounding.
        if best >= 0 and most >= needed[k] - 1e-9:
            matches[k], taken[best] = best, True
    return matches


@kernel
def _iou(one: Array, other: Array, in_3d: bool) -> float:
    shared, first, second = shared_ground(one, other), one[3] * one[4], other[3] * other[4]
    if in_3d:
        top = min(one[2] + one[5] / 2, other[2] + other[5] / 2)
        bottom = max(one[2] - one[5] / 2, other[2] - other[5] / 2)
        shared, first, second = shared * (top - bottom), first * one[5], second * other[5]
    return float(shared / (first + second - shared)) if shared > 0 else 0.0


@kernel
def shared_ground(one: Array, other: Array) -> float:
    """The area that the ground rectangles of two [7] boxes share.

    It moves `one` into the frame of `other`, and clips it by each side of `other` in turn.
    """
    centre = complex(one[0] - other[0], one[1] - other[1]) * np.exp(-1j * other[6])
    if not (2 * abs(centre) < one[3] + one[4] + other[3] + other[4] and min(one[3], one[4]) > 0):
        return 0.0
    heading = np.exp(1j * (one[6] - other[6]))
    signs = ((1, 1), (-1, 1), (-1, -1), (1, -1))
    outline = [centre + heading * complex(a * one[3], b * one[4]) / 2 for a, b in signs]
    for side in range(4):
        edge, kept = other[3 + side % 2] / 2, outline[:0]
        for i in range(len(outline)):
            start, end = outline[i - 1], outline[i]
            if (start.real <= edge) != (end.real <= edge):
                kept.append(start + (end - start) * (edge - start.real) / (end.real - start.real))
            if end.real <= edge:
                kept.append(end)
        outline = [corner * 1j for corner in kept]  # a quarter turn brings up the next side
    shared = 0.0
    for i in range(len(outline)):
        shared += (outline[i - 1].conjugate() * outline[i]).imag / 2
    return shared
