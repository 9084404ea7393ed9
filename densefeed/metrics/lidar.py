"""Matching boxes to their labels, and the average precision of boxes seen from above."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from densefeed.compiled import kernel
from densefeed.errors import ConfigError
from densefeed.metrics.overlap import shared_ground
from densefeed.metrics.scores import extend
from densefeed.samples import Array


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
        # Class, score and hit of each detection. Flat, as a rank with none gathers a flat tensor.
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

        The rest are the batch's keys of those names: [B,G,7], [B,G] and bool [B].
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
            hits = match_boxes(found, classes, _array(boxes[row]), true_classes, needed, False) >= 0
            table = np.column_stack([classes, scores, hits]).astype(np.float32)
            extend(self.found, torch.from_numpy(table.ravel()).to(self.device))
            counts = np.bincount(true_classes, minlength=self.num_classes + 1)[1:]
            self.truths += torch.from_numpy(counts).to(self.device)

    def compute(self) -> Tensor:
        found = _array(dim_zero_cat(self.found)) if len(self.found) else np.empty(0)
        table = found.reshape(-1, 3)
        areas = [
            area_under_curve(table[table[:, 0] == number, 1:], truths)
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
        scores = np.nan_to_num(_array(prediction["scores"].float()), nan=-np.inf, neginf=-np.inf)
        order = np.argsort(-scores, kind="stable")
        classes = self._classes(prediction["classes"], lowest=1)
        return _array(prediction["boxes"])[order], classes[order], scores[order]

    def _classes(self, classes: Tensor, lowest: int) -> Array:
        numbers: Array = classes.long().cpu().numpy()
        if (wrong := numbers[(numbers < lowest) | (numbers > self.num_classes)]).size:
            raise ConfigError(
                f"A box has class {wrong[0]}, but the classes are 1 to {self.num_classes}."
            )
        return numbers


def _array(values: Tensor) -> Array:
    return np.ascontiguousarray(values.detach().cpu().double().numpy())


def area_under_curve(found: Array, truths: int, weights: Array | None = None) -> float:
    """`found` is [K,2]: each detection's score, and whether it hit.

    With `weights` [K], a hit adds its weight to the precision, in place of 1.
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
    """int64 [K]: in turn, each detection takes the free box of its class that it overlaps most.

    A detection gets -1 if that IoU is below its own value in `needed` [K].
    """
    matches, taken = np.full(len(found), -1, np.int64), np.zeros(len(boxes), np.bool_)
    for k in range(len(found)):
        best, most = -1, 0.0
        for g in range(len(boxes)):
            if box_classes[g] == classes[k] and not taken[g]:
                iou = _iou(found[k], boxes[g], in_3d)
                if iou > most:
                    best, most = g, iou
        # Rounding must not cost a box its match with itself.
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
