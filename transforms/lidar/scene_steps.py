"""Steps that act on a whole scene."""

import math
from dataclasses import dataclass, field
from typing import Annotated, Literal

from numpy.random import Generator

from densefeed.settings import Expect, NonNegative, Probability, Range
from densefeed.transforms.lidar.boxes import draw_seed, shuffled
from densefeed.transforms.lidar.scene import IDENTITY, Scene, inside
from densefeed.transforms.step import Params, Step


class SceneMotion(Step[Scene]):
    """A step that moves points and boxes alike, by one matrix."""


@dataclass
class RandomSceneFlip(SceneMotion):
    """Negates one coordinate: "y" swaps left and right, "x" front and back."""

    axis: Literal["x", "y"] = "y"
    p: Probability = field(default=0.5, kw_only=True)

    def stream_name(self, number: int) -> str:
        # Each axis is a kind of its own: flips of y take the even numbers, and flips of x the odd.
        return super().stream_name(2 * number + "yx".index(self.axis))

    def apply(self, target: Scene, params: Params) -> None:
        matrix, axis = IDENTITY.copy(), "xy".index(self.axis)
        matrix[axis, axis] = -1
        target.transform(matrix)


@dataclass
class RandomSceneRotation(SceneMotion):
    """Turns about the sensor's z axis by a uniform angle, counter-clockwise."""

    degrees: Range = (-45.0, 45.0)

    def draw(self, target: Scene, rng: Generator) -> Params:
        return {"degrees": _between(*self.degrees, rng)}

    def apply(self, target: Scene, params: Params) -> None:
        matrix, angle = IDENTITY.copy(), math.radians(params["degrees"])
        matrix[0, 0] = matrix[1, 1] = math.cos(angle)
        matrix[0, 1], matrix[1, 0] = -math.sin(angle), math.sin(angle)
        target.transform(matrix)


@dataclass
class RandomSceneScale(SceneMotion):
    """Scales about the sensor by one uniform factor."""

    factor: Annotated[
        tuple[float, float],
        Expect("[low,high] with 0 < low <= high", lambda ends: 0 < ends[0] <= ends[1]),
    ] = (0.95, 1.05)

    def draw(self, target: Scene, rng: Generator) -> Params:
        return {"factor": _between(*self.factor, rng)}

    def apply(self, target: Scene, params: Params) -> None:
        matrix = IDENTITY.copy()
        matrix[0, 0] = matrix[1, 1] = matrix[2, 2] = params["factor"]
        target.transform(matrix)


@dataclass
class RandomSceneShift(SceneMotion):
    """Shifts by a normal amount along x, y and z, each with its own `std` in metres."""

    std: tuple[NonNegative, NonNegative, NonNegative] = (0.2, 0.2, 0.2)

    def draw(self, target: Scene, rng: Generator) -> Params:
        return {"shift": (rng.standard_normal(3) * self.std).tolist()}

    def apply(self, target: Scene, params: Params) -> None:
        matrix = IDENTITY.copy()
        matrix[:3, 3] = params["shift"]
        target.transform(matrix)


@dataclass
class RangeFilter(Step[Scene]):
    """Drops the boxes whose centre is not inside the x-y range of `point_range` or the voxels."""

    def apply(self, target: Scene, params: Params) -> None:
        if target.bounds is not None:
            target.keep_boxes(inside(target.boxes, target.bounds, 2))


@dataclass
class ShufflePoints(Step[Scene]):
    """Puts the points in a random order, so that full voxels and grids drop a random part."""

    def draw(self, target: Scene, rng: Generator) -> Params:
        return {"seed": draw_seed(rng)}

    def apply(self, target: Scene, params: Params) -> None:
        target.order = shuffled(target.order, params["seed"])


def _between(low: float, high: float, rng: Generator) -> float:
    return low + (high - low) * rng.random()  # `rng.uniform` takes several times as long
