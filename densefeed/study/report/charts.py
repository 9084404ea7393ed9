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
        last = max(math.ceil(high / step), first + 1)
        self._values = [step * n for n in range(first, last + 1)]
        self._ends = start, stop

    def position(self, value: float) -> float:
        return round(float(np.interp(value, (self._values[0], self._values[-1]), self._ends)), 1)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        return [(self.position(value), f"{value:g}") for value in self._values]


@dataclass(frozen=True)
class Curve:
    """A variant's mean curve and the outline of its deviation band, as SVG points.

    `solid` is the part of `line` that all of the variant's runs logged.
    """

    variant: Variant
    line: list[tuple[float, float]]
    solid: list[tuple[float, float]]
    band: list[tuple[float, float]]


@dataclass(frozen=True)
class Chart:
    title: str
    curves: list[Curve]
    x: Axis
    y: Axis


def difference_axis(rows: Sequence[Comparison]) -> Axis:
    """The axis for differences, in per cent of the plot's width. It always includes zero."""
    values = [0.0]
    for row in rows:
        values += [value for value in (row.low, row.difference, row.high) if value is not None]
    return Axis(min(values), max(values), 7, 93, most=4)


def learning_curves(name: str, variants: Sequence[Variant]) -> Chart | None:
    means = {v: found for v in variants if (found := mean_curve(name, v)) is not None}
    if not means:
        return None
    steps, mean, std, _ = np.concatenate(list(means.values()), axis=1)
    x = Axis(0, steps.max(), _LEFT, _RIGHT, most=5)
    y = Axis((mean - std).min(), (mean + std).max(), _BOTTOM, _TOP)

    def points(steps: Array, values: Array) -> list[tuple[float, float]]:
        return [
            (x.position(step), y.position(value)) for step, value in zip(steps, values, strict=True)
        ]

    curves = []
    for variant, (steps, mean, std, share) in means.items():
        band = []
        if std.any():
            band = points(steps, mean + std) + points(steps, mean - std)[::-1]
        solid = points(steps[share == 1], mean[share == 1])
        curves.append(Curve(variant, points(steps, mean), solid, band))
    return Chart(name, curves, x, y)


def mean_curve(name: str, variant: Variant) -> Array | None:
    """float64 [4,N]: steps, the runs' mean and deviation, and the share of runs at each step."""
    logged = (run.summary.get("curves", {}).get(name, ()) for run in variant.finished.values())
    finite = ([point for point in curve if point[1] is not None] for curve in logged)
    curves = [np.array(curve).T for curve in finite if curve]
    if not curves:
        return None
    steps = np.unique(np.concatenate([curve[0] for curve in curves]))
    if len(steps) > _MOST_POINTS:
        ends = [step for curve in curves for step in curve[0, [0, -1]]]
        steps = np.union1d(steps[:: math.ceil(len(steps) / _MOST_POINTS)], ends)
    values = np.ma.masked_invalid([np.interp(steps, x, y, np.nan, np.nan) for x, y in curves])
    deviation = values.std(0, ddof=1).filled(0)  # one run has none
    return np.array([steps, values.mean(0), deviation, values.count(0) / len(curves)])
