"""`UnofficialBevAP`, one sample at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from densefeed.metrics.lidar import area_under_curve, match_boxes
from densefeed.metrics.scores import Scores, shown
from densefeed.samples import Array

_NAME, _MIN_IOU = "unofficial_bev_ap", 0.5


class BevScores(Scores):
    """`unofficial_bev_ap` from 0 to 1, and `unofficial_bev_ap/<class>`, NaN if it has no boxes."""

    sample_figure = "missed"

    def __init__(self, class_names: Sequence[str], **metric_options: Any) -> None:
        super().__init__(**metric_options)
        self.class_names = tuple(class_names)

    def update(self, id: str, prediction: Array, labels: Array) -> None:
        """`labels` is [G,8]: a box and its class from 1, or 0. `prediction` adds a score: [K,9]."""
        found = prediction[prediction[:, 7] > 0]
        found = found[np.argsort(-found[:, 8], kind="stable")]
        boxes, true_boxes = (np.array(own[:, :7], np.float64, order="C") for own in (found, labels))
        classes, true_classes = (own[:, 7].astype(np.int64) for own in (found, labels))
        hits = match_boxes(boxes, classes, true_boxes, true_classes, _MIN_IOU)
        counts = np.bincount(true_classes, minlength=len(self.class_names) + 1)[1:]
        self._keep(id, counts, np.column_stack([found[:, 7:], hits]))

    def compute(self) -> dict[str, float]:
        count, records = len(self.class_names), self._read()[1]
        truths = sum((own[:count] for own in records), np.zeros(count))
        found = np.concatenate([[], *(own[count:] for own in records)]).reshape(-1, 3)
        areas = [
            area_under_curve(found[found[:, 0] == number, 1:], int(boxes)) if boxes else np.nan
            for number, boxes in enumerate(truths, start=1)
        ]
        each = {f"{_NAME}/{name}": area for name, area in zip(self.class_names, areas, strict=True)}
        return {_NAME: float(np.nanmean(areas)) if truths.any() else np.nan} | each

    def table(self) -> list[list[str]]:
        mean, *each = self.compute().values()
        rows = zip((*self.class_names, "mean"), (*each, mean), strict=True)
        return [["class", "unofficial BEV AP %"], *([name, shown(100 * ap)] for name, ap in rows)]

    def _sample_figures(self, records: list[Array]) -> list[float]:
        count = len(self.class_names)
        return [own[:count].sum() - own[count + 2 :: 3].sum() for own in records]
