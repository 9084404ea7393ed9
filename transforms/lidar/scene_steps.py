"""Steps that act on a whole scene, or on each of its points."""

import math
from dataclasses import dataclass, field
from typing import Annotated, Literal

import numpy as np
from numpy.random import Generator

from densefeed.settings import Expect, Fraction, NonNegative, Probability, Range
from densefeed.transforms.lidar.boxes import draw_seed, find_owners, shuffled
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
        # The axes count separately: flips of y take the even numbers, and flips of x the odd ones.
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
    """Shuffles the points, so that the limits on points and voxels drop a random subset."""

    def draw(self, target: Scene, rng: Generator) -> Params:
        return {"seed": draw_seed(rng)}

    def apply(self, target: Scene, params: Params) -> None:
        target.order = shuffled(target.order, params["seed"])


def _between(low: float, high: float, rng: Generator) -> float:
    return low + (high - low) * rng.random()  # `rng.uniform` takes several times as long


@dataclass
class DropPoints(Step[Scene]):
    """Draws a share uniformly up to `max_share`, and drops each point with that probability."""

    max_share: Fraction = 0.2

    def draw(self, target: Scene, rng: Generator) -> Params:
        return {"share": self.max_share * rng.random(), "seed": draw_seed(rng)}

    def apply(self, target: Scene, params: Params) -> None:
        chances = np.random.default_rng(params["seed"]).random(len(target.order), np.float32)
        target.order = target.order[chances >= params["share"]]


@dataclass
class JitterPoints(Step[Scene]):
    """Adds normal noise to x, y and z. A point that would leave or enter a box stays where it is.

    Attributes:
        std: The standard deviation of the noise, in metres.
        clip: The most that a point moves along an axis, in metres.
    """

    std: NonNegative = 0.01
    clip: NonNegative = 0.05

    def draw(self, target: Scene, rng: Generator) -> Params:
        return {"seed": draw_seed(rng)}

    def apply(self, target: Scene, params: Params) -> None:
        before, boxes = target.points, target.boxes
        noise = np.random.default_rng(params["seed"]).standard_normal((3, len(before)), np.float32)
        noise *= self.std
        after = before.copy()
        for axis, amounts in enumerate(noise.clip(-self.clip, self.clip, out=noise)):
            after[:, axis] += amounts
        if len(boxes):
            crossed = np.zeros(len(before), bool)
            # `find_owners` gives the first box that holds a point, so check both orders.
            for ranked in (boxes, boxes[::-1].copy()):
                crossed |= find_owners(before, ranked) != find_owners(after, ranked)
            after[crossed] = before[crossed]
        target.adopt(after)
