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
    """Nodes at even ranges on each column's ray, as [W,80] with the rightmost ray first."""

    depths: Array
    angles: Array
    cells: Array
    limit: float
    movers: Array

    @classmethod
    def over(cls, unsure: Uncertainty, device: CurtainDevice, camera: Camera) -> "_Graph":
        return _graph(camera, device.baseline, device.max_turn, unsure.bits.shape, unsure.extent)

    def rewards(self, unsure: Uncertainty) -> Array:
        return np.append(unsure.bits, np.float32(0)).take(self.cells)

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
    return _Graph(depths, angles, cells, limit, paths.movers(angles, limit))


def _optimised(unsure: Uncertainty, device: CurtainDevice, camera: Camera, _: Generator) -> Array:
    graph = _Graph.over(unsure, device, camera)
    path = paths.best_path(graph.rewards(unsure), graph.angles, graph.limit, graph.movers)
    if path[0] < 0:
        raise ConfigError(
            f"curtain.device.max_turn is {device.max_turn} degrees, too slow for any curtain to"
            f" cross a picture whose columns are {math.degrees(1 / camera.focal_length):.2f}"
            " degrees apart. Raise it, or see that the focal length is in pixels."
        )
    return graph.curtain(path)


def _greedy(
    unsure: Uncertainty, device: CurtainDevice, camera: Camera, rng: Generator, *, calm: bool
) -> Array:
    graph, luck = _Graph.over(unsure, device, camera), rng.random(camera.width)
    path = paths.greedy_path(graph.rewards(unsure), graph.angles, graph.limit, luck, calm)
    return graph.curtain(path)


def _best_flat(unsure: Uncertainty, _: CurtainDevice, camera: Camera, __: Generator) -> Array:
    xs, ys = unsure.centres()
    in_view = abs(ys[:, None]) <= xs * camera.width / 2 / camera.focal_length
    totals = (unsure.bits * in_view).sum(0, np.float64)
    return np.full(camera.width, max(xs[totals.argmax()], _FLAT_DEPTHS[0]))


def _peaks(unsure: Uncertainty, _: CurtainDevice, camera: Camera, __: Generator) -> Array:
    xs, ys = unsure.centres()
    depths = xs[np.where(xs > 0, unsure.bits, -1).argmax(1)]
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
    "GreedyDPTiesRandom": functools.partial(_greedy, calm=False),
    "GreedyDPTiesMinVel": functools.partial(_greedy, calm=True),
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
    policy: str, unsure: Uncertainty | None, device: CurtainDevice, camera: Camera, rng: Generator
) -> Array:
    """Return the curtain that the device produces for a policy. `unsure` is None for `FLAT`."""
    if unsure is None:
        return device.steer(np.full(camera.width, rng.uniform(*FLAT[policy])), camera)
    return device.steer(GUIDED[policy](unsure, device, camera, rng), camera)
