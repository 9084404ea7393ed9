"""The nine published policies for placing a curtain. Each returns the curtain to ask for."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from densefeed.errors import ConfigError
from densefeed.samples import Array
from densefeed.transforms.lidar.curtain import paths
from densefeed.transforms.lidar.curtain.depth import Camera
from densefeed.transforms.lidar.curtain.device import CurtainDevice
from densefeed.transforms.lidar.curtain.uncertainty import Extent, Uncertainty, cells_of

_NODES, _NEAREST_NODE = 80, 3.0
_FLAT_DEPTHS = (5.0, 60.0)


class _Graph(NamedTuple):
    """The planner's nodes, evenly spaced on each ray. Arrays are [W,80], rightmost ray first."""

    depths: Array
    angles: Array
    cells: Array
    limit: float
    first_movable: Array

    @classmethod
    def over(cls, entropy: Uncertainty, device: CurtainDevice, camera: Camera) -> "_Graph":
        return _graph(camera, device.baseline, device.max_turn, entropy.bits.shape, entropy.extent)

    def rewards(self, entropy: Uncertainty) -> Array:
        return np.append(entropy.bits, np.float32(0)).take(self.cells)

    def curtain(self, path: Array) -> Array:
        return np.where(path >= 0, self.depths[np.arange(len(path)), path], np.nan)[::-1]


@functools.lru_cache(maxsize=8)
def _graph(
    camera: Camera, baseline: float, max_turn: float, shape: tuple[int, ...], extent: Extent
) -> _Graph:
    rightward, limit = camera.rightward[::-1, None], math.radians(max_turn)
    depths = np.linspace(_NEAREST_NODE, extent[2], _NODES) / np.hypot(1, rightward)
    angles = CurtainDevice(baseline).laser_angles(rightward, depths)
    cells = cells_of(depths, -rightward * depths, shape, extent)
    return _Graph(depths, angles, cells, limit, paths.first_movable(angles, limit))


def _optimised(entropy: Uncertainty, device: CurtainDevice, camera: Camera, _: Generator) -> Array:
    graph = _Graph.over(entropy, device, camera)
    path = paths.best_path(graph.rewards(entropy), graph.angles, graph.limit, graph.first_movable)
    if path[0] < 0:
        raise ConfigError(
            f"curtain.device.max_turn is {device.max_turn} degrees, too slow for any curtain to"
            f" cross an image whose columns are {math.degrees(1 / camera.focal_length):.2f}"
            " degrees apart. Raise it, or check that the focal length is in pixels."
        )
    return graph.curtain(path)


def _greedy(
    entropy: Uncertainty, device: CurtainDevice, camera: Camera, rng: Generator, *, smooth: bool
) -> Array:
    graph = _Graph.over(entropy, device, camera)
    draws = rng.random(camera.width)
    path = paths.greedy_path(graph.rewards(entropy), graph.angles, graph.limit, draws, smooth)
    return graph.curtain(path)


def _best_flat(entropy: Uncertainty, _: CurtainDevice, camera: Camera, __: Generator) -> Array:
    xs, ys = entropy.centres()
    in_view = abs(ys[:, None]) <= xs * camera.width / 2 / camera.focal_length
    totals = (entropy.bits * in_view).sum(0, np.float64)
    return np.full(camera.width, max(xs[totals.argmax()], _FLAT_DEPTHS[0]))


def _peaks(entropy: Uncertainty, _: CurtainDevice, camera: Camera, __: Generator) -> Array:
    xs, ys = entropy.centres()
    depths = xs[np.where(xs > 0, entropy.bits, -1).argmax(1)]
    rightward = -ys / depths
    in_view = np.flatnonzero(abs(rightward) <= camera.width / 2 / camera.focal_length)
    if not len(in_view):
        return np.full(camera.width, np.nan)
    order = in_view[np.argsort(rightward[in_view], kind="stable")]
    # Along a straight line on the ground, inverse depth is linear in the ray's slope.
    inverse = np.interp(camera.rightward, rightward[order], 1 / depths[order], np.nan, np.nan)
    return np.asarray(1 / inverse)


GUIDED: dict[str, Callable[[Uncertainty, CurtainDevice, Camera, Generator], Array]] = {
    "DPOptimizedPolicy": _optimised,
    "GreedyDPTiesRandom": functools.partial(_greedy, smooth=False),
    "GreedyDPTiesMinVel": functools.partial(_greedy, smooth=True),
    "ParallelMaxEntropy": _best_flat,
    "MaxEntropy": _peaks,
}
"""The policies that follow the model's uncertainty."""

FLAT: dict[str, tuple[float, float]] = {
    "FixedParallel15": (15, 15),
    "FixedParallel30": (30, 30),
    "FixedParallel45": (45, 45),
    "RandomParallel": _FLAT_DEPTHS,
}
"""The policies that need no model, and the range that each draws its depth from."""


def place(
    policy: str, entropy: Uncertainty | None, device: CurtainDevice, camera: Camera, rng: Generator
) -> Array:
    """Return the curtain that the device produces for a policy. `entropy` is None for `FLAT`."""
    if entropy is None:
        return device.steer(np.full(camera.width, rng.uniform(*FLAT[policy])), camera)
    return device.steer(GUIDED[policy](entropy, device, camera, rng), camera)
