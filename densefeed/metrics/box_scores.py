"""Average precision of 3D boxes, for data that has no benchmark of its own."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from densefeed.errors import ConfigError, suggest
from densefeed.metrics.lidar import area_under_curve, match_boxes
from densefeed.metrics.scores import Scores, known_mean, shown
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
    `UnofficialBevAP`. A class with no labels has NaN, and is left out of the mean.

    Args:
        min_iou: The 3D IoU that a match needs, for all classes or by class. The default is 0.7 for
            a class that is named as a vehicle, and 0.5 for any other.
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
        """`labels` is [G,8]: a box and its class from 1, or 0. `prediction` adds a score: [K,9]."""
        found = prediction[prediction[:, 7] > 0]
        found = found[np.argsort(-found[:, 8], kind="stable")]
        boxes, true_boxes = (np.array(own[:, :7], np.float64, order="C") for own in (found, labels))
        classes, true_classes = (own[:, 7].astype(np.int64) for own in (found, labels))
        pairs, needed = (
            (boxes, classes, true_boxes, true_classes),
            np.take(self.min_iou, classes - 1),
        )
        matches = match_boxes(*pairs, needed, True)
        bev_hits = match_boxes(*pairs, np.full(len(boxes), _BEV_IOU), False) >= 0

        hits, heading = matches >= 0, np.zeros(len(boxes))
        turn = boxes[hits, 6] - true_boxes[matches[hits], 6]
        heading[hits] = np.abs(turn % (2 * np.pi) - np.pi) / np.pi
        bands, true_bands = _bands(boxes), _bands(true_boxes)
        bands[hits] = true_bands[matches[hits]]  # a pair may straddle the limit between two bands
        counts = np.zeros((len(self.class_names) + 1, len(_BANDS)))
        np.add.at(counts, (true_classes, true_bands), 1)
        self._keep(id, counts[1:], np.column_stack([found[:, 7:], hits, heading, bands, bev_hits]))

    def compute(self) -> dict[str, float]:
        size, records = len(self.class_names) * len(_BANDS), self._read()[1]
        counts = sum((own[:size] for own in records), np.zeros(size)).reshape(-1, len(_BANDS))
        found = np.concatenate([[], *(own[size:] for own in records)]).reshape(-1, _WIDTH)
        by_class = np.array(
            [
                _class_figures(found[found[:, _CLASS] == number], labels)
                for number, labels in enumerate(counts, start=1)
            ]
        ).reshape(-1, len(_HEADINGS))
        figures = {}
        for figure, values in zip(_HEADINGS, by_class.T, strict=True):
            figures[figure] = known_mean(values)
            for name, value in zip(self.class_names, values.tolist(), strict=True):
                figures[f"{figure}/{name}"] = value
        return figures

    def table(self) -> list[list[str]]:
        figures = self.compute()
        rows = [["class", "IoU", *_HEADINGS.values()]]
        for name, iou in zip(self.class_names, self.min_iou, strict=True):
            rows.append(
                [name, f"{iou:g}", *(shown(100 * figures[f"{f}/{name}"]) for f in _HEADINGS)]
            )
        return [*rows, ["mean", "", *(shown(100 * figures[f]) for f in _HEADINGS)]]

    def _sample_figures(self, records: list[Array]) -> list[float]:
        size = len(self.class_names) * len(_BANDS)
        return [own[:size].sum() - own[size + _HIT :: _WIDTH].sum() for own in records]


def _thresholds(
    names: Sequence[str], min_iou: float | Mapping[str, float] | None
) -> tuple[float, ...]:
    given = {} if min_iou is None else min_iou
    if not isinstance(given, Mapping):
        given = dict.fromkeys(names, given)
    for name, iou in given.items():
        if name not in names:
            raise ConfigError(f"min_iou names {name}, which is no class. {suggest(name, names)}")
        if not 0 < iou <= 1:
            raise ConfigError(f"min_iou is {iou} for {name}, but must be above 0, up to 1.")
    return tuple(float(given.get(name, _usual_threshold(name))) for name in names)


def _usual_threshold(name: str) -> float:
    """The last word decides: a fire_truck is a vehicle, and a bus_stop is not."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)
    return _VEHICLE_IOU if words and words[-1].lower() in _VEHICLES else _OTHER_IOU


def _bands(boxes: Array) -> Array:
    return np.digitize(np.hypot(boxes[:, 0], boxes[:, 1]), _BAND_LIMITS)


def _class_figures(found: Array, labels: Array) -> list[float]:
    """In the order of `_HEADINGS`, from one class's detections and its label count in each band."""

    def ap(rows: Array, count: float, hit: int = _HIT, weights: Array | None = None) -> float:
        return area_under_curve(rows[:, [_SCORE, hit]], int(count), weights) if count else np.nan

    return [
        ap(found, labels.sum()),
        ap(found, labels.sum(), weights=found[:, _HEADING]),
        *(ap(found[found[:, _BAND] == band], count) for band, count in enumerate(labels)),
        ap(found, labels.sum(), _BEV_HIT),
    ]
