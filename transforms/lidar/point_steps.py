"""Steps that act on each point by itself."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from densefeed.settings import Fraction, NonNegative
from densefeed.transforms.lidar.boxes import draw_seed, find_owners
from densefeed.transforms.lidar.scene import Scene
from densefeed.transforms.step import Params, Step


@dataclass
class DropPoints(Step[Scene]):
    """Drops each point with one probability, uniform from 0 to `max_share`. Boxes stay."""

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
        std: In metres.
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
