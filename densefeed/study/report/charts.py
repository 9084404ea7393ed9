"""Computes the axes and the SVG coordinates of the report's plots."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from densefeed.samples import Array
from densefeed.study.report.comparison import Comparison
from densefeed.study.report.variants import Variant

_LEFT, _RIGHT, _TOP, _BOTTOM = 48, 400, 10, 210
_MOST_POINTS = 100


class Axis:
    """An axis with round ticks that cover `low` to `high`, drawn from `start` to `stop`."""

    def __init__(self, low: float, high: float, start: float, stop: float, most: int = 6) -> None:
        span = (high - low) or abs(high) or 1
        power = 10 ** math.floor(math.log10(span / most))
        step = next(power * size for size in (1, 2, 5, 10, 20) if span / (power * size) <= most)
        first = math.floor(low / step)
        self._values = [step * n for n in range(first, max(math.ceil(high / step), first + 1) + 1)]
        self._ends = start, stop

    def position(self, value: float) -> float:
        return round(float(np.interp(value, (self._values[0], self._values[-1]), self._ends)), 1)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        return [(self.position(value), f"{value:g}") for value in self._values]


@dataclass(frozen=True)
class Curve:
    """A variant's mean curve and the outline of its deviation band, as SVG points."""

    variant: Variant
    line: list[tuple[float, float]]
    band: list[tuple[float, float]]


@dataclass(frozen=True)
class Chart:
    title: str
    curves: list[Curve]
    x: Axis
    y: Axis


def difference_axis(rows: Sequence[Comparison]) -> Axis:
    """The axis for differences, in per cent of the plot's width. It always includes zero."""
    values = [0, *(v for row in rows for v in (row.low, row.difference, row.high) if v is not None)]
    return Axis(min(values), max(values), 7, 93, most=4)


def learning_curves(name: str, variants: Sequence[Variant]) -> Chart | None:
    means = {v: found for v in variants if (found := mean_curve(name, v)) is not None}
    if not means:
        return None
    steps, mean, std = np.concatenate(list(means.values()), axis=1)
    x = Axis(0, steps.max(), _LEFT, _RIGHT, most=5)
    y = Axis((mean - std).min(), (mean + std).max(), _BOTTOM, _TOP)

    def points(steps: Array, values: Array) -> list[tuple[float, float]]:
        return [
            (x.position(step), y.position(value)) for step, value in zip(steps, values, strict=True)
        ]

    curves = []
    for variant, (steps, mean, std) in means.items():
        band = points(steps, mean + std) + points(steps, mean - std)[::-1] if std.any() else []
        curves.append(Curve(variant, points(steps, mean), band))
    return Chart(name, curves, x, y)


def mean_curve(name: str, variant: Variant) -> Array | None:
    """float64 [3,N]: the steps that all runs reached, and the mean and deviation at each."""
    logged = (run.summary.get("curves", {}).get(name, ()) for run in variant.finished.values())
    finite = ([point for point in curve if point[1] is not None] for curve in logged)
    curves = [np.array(curve).T for curve in finite if curve]
    if not curves:
        return None
    start, end = max(curve[0, 0] for curve in curves), min(curve[0, -1] for curve in curves)
    steps = np.unique(np.concatenate([curve[0] for curve in curves]).clip(min(start, end), end))
    if len(steps) > _MOST_POINTS:
        steps = steps[np.linspace(0, len(steps) - 1, _MOST_POINTS).round().astype(int)]
    values = np.array([np.interp(steps, *curve) for curve in curves])
    return np.array([steps, values.mean(0), values.std(0, ddof=min(1, len(curves) - 1))])
