"""Steps that mix two scans with point labels. Each point keeps its label."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from numpy.random import Generator

from densefeed.errors import ConfigError, suggest
from densefeed.samples import IGNORE, Array
from densefeed.settings import Expect, Probability
from densefeed.transforms.lidar.scene import PitchRange, Scene
from densefeed.transforms.step import Params, Step

_THINGS = (
    *("car", "bicycle", "motorcycle", "truck", "other-vehicle"),
    *("person", "bicyclist", "motorcyclist"),
)


class ScanMix(Step[Scene]):
    """Base class of the steps that mix two scans.

    Angles are measured from each scan's sensor, even after a shift. The partner is moved so that
    the two sensors coincide.
    """

    def _partner(self, scene: Scene, rng: Generator) -> Scene:
        if scene.sample.boxes is not None:
            raise ConfigError(
                f"{type(self).__name__} cuts scans apart, so this sample's boxes would not stay"
                " true. It is for datasets that label points."
            )
        return scene.partner(rng)


@dataclass
class PolarMix(ScanMix):
    """Swaps a 180 degree sector with a partner scan. Then it adds the partner's points of the
    `things` classes three times: unchanged, and rotated by U(0, 120) and U(120, 240) degrees.

    Attributes:
        swap_p: The probability of the swap.
        things: The classes that are added. The default is SemanticKITTI's.
    """

    swap_p: Probability = 0.5
    things: Sequence[str] = _THINGS

    def draw(self, target: Scene, rng: Generator) -> Params:
        partner = self._partner(target, rng)
        swap, start, first, second = rng.random(4).tolist()
        return {
            "start": 180 * start - 180 if swap < self.swap_p else None,  # clockwise from +x
            "turns": [0.0, 120 * first, 120 + 120 * second],  # counter-clockwise
            "partner": partner,
        }

    def apply(self, target: Scene, params: Params) -> None:
        points, labels = _labelled_cloud(params["partner"])
        parts = []
        if params["start"] is not None:
            start = math.radians(params["start"])
            _drop(target, _in_half_turn(_all_positions(target), start))
            taken = _in_half_turn(points, start)
            parts.append((points.compress(taken, 0), labels[taken]))
        chosen = self._is_thing(target.class_names).take(labels)
        things, their_labels = points.compress(chosen, 0), labels[chosen]
        for angle in map(math.radians, params["turns"]):
            turned, (x, y) = things.copy(), things.T[:2]
            cos, sin = math.cos(angle), math.sin(angle)
            turned[:, 0], turned[:, 1] = cos * x - sin * y, sin * x + cos * y
            parts.append((turned, their_labels))
        _add(target, *map(np.concatenate, zip(*parts, strict=True)))

    def _is_thing(self, class_names: tuple[str, ...]) -> Array:
        is_thing = np.zeros(IGNORE + 1, bool)
        for name in self.things:
            if name not in class_names:
                raise ConfigError(
                    f"PolarMix.things has the unknown class {name}. {suggest(name, class_names)}"
                )
            is_thing[class_names.index(name)] = True
        return is_thing


@dataclass
class LaserMix(ScanMix):
    """Divides the range of pitch into equal bands, and takes every second band from a partner
    scan, starting with the second from the top. A band includes its upper edge.

    Attributes:
        bands: The number of bands is one of these.
        degrees: The lowest and highest pitch. Points beyond them belong to the outer bands.
    """

    bands: Annotated[
        Sequence[int],
        Expect(
            "a list of numbers from 2 to 256",
            lambda ns: bool(ns) and 2 <= min(ns) <= max(ns) <= 256,
        ),
    ] = (3, 4, 5, 6)
    degrees: PitchRange = (-25.0, 3.0)

    def draw(self, target: Scene, rng: Generator) -> Params:
        partner = self._partner(target, rng)
        return {"bands": self.bands[int(rng.integers(len(self.bands)))], "partner": partner}

    def apply(self, target: Scene, params: Params) -> None:
        edges = np.linspace(*self.degrees, params["bands"] + 1)[1:-1]
        slopes = np.tan(np.radians(edges)).tolist()
        _drop(target, _in_odd_band(_all_positions(target), slopes))
        points, labels = _labelled_cloud(params["partner"])
        taken = _in_odd_band(points, slopes)
        _add(target, points.compress(taken, 0), labels[taken])


def _in_half_turn(points: Array, start: float) -> Array:
    """bool [N]: whether the clockwise azimuth lies strictly between `start` and `start` + pi."""
    with np.errstate(invalid="ignore"):
        return np.asarray(points[:, 0] * math.sin(start) + points[:, 1] * math.cos(start) < 0)


def _in_odd_band(points: Array, slopes: list[float]) -> Array:
    """bool [N]: whether each point is in an odd band, counting from 0 at the top.

    `slopes` holds the tangent of the pitch at each edge between two bands.
    """
    odd = np.zeros(len(points), bool)
    with np.errstate(all="ignore"):
        own = points[:, 2] / np.sqrt(np.square(points[:, 0]) + np.square(points[:, 1]))
    for slope in slopes:
        odd ^= own <= slope
    return odd


def _all_positions(scene: Scene) -> Array:
    """float32 [N,3 or more]: all the scene's points, even dropped ones, relative to its sensor."""
    sensor = scene.matrix[:3, 3].astype(np.float32)
    return scene.points[:, :3] - sensor if sensor.any() else scene.points


def _labelled_cloud(scene: Scene) -> tuple[Array, Array]:
    """The remaining points, float32 [M,C] relative to the sensor, and their labels."""
    points, rows = scene.cloud()
    labels = scene.point_labels
    labels = np.full(len(rows), IGNORE, np.uint8) if labels is None else labels.take(rows)
    return _shifted(points, -scene.matrix[:3, 3]), labels


def _shifted(points: Array, shift: Array) -> Array:
    if shift.any():
        points = points.copy()
        points[:, :3] += shift
    return points


def _drop(scene: Scene, dropped: Array) -> None:
    scene.order = scene.order[~dropped.take(scene.order)]


def _add(scene: Scene, points: Array, labels: Array) -> None:
    scene.add_points(_shifted(points, scene.matrix[:3, 3]), labels)
