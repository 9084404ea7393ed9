"""Random street scenes made of cuboids, and a ray caster that scans and photographs them.

The scanner and the camera share the origin, `SENSOR_HEIGHT` above a level road.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from densefeed.compiled import kernel
from densefeed.samples import Array
from densefeed.transforms.lidar.boxes import admit

SENSOR_HEIGHT = 1.73
IMAGE_SIZE = (375, 1242)
FOCAL_LENGTH = 725.0
MAX_RANGE = 80.0

_ELEVATIONS = np.radians(np.linspace(2.0, -16.0, 48))
_AZIMUTHS = np.radians(np.linspace(45.0, -45.0, 400))
_RANGE_NOISE = 0.01
_ROAD_REFLECTANCE = 0.2

# For each class: the fewest and the most objects in a scene, their greatest distance, and their
# usual l, w and h.
_CLASSES = {
    "Car": (4, 9, 50, (3.9, 1.65, 1.55)),
    "Pedestrian": (0, 4, 30, (0.8, 0.6, 1.73)),
    "Cyclist": (0, 3, 35, (1.76, 0.6, 1.73)),
}
# Each object is two cuboids, given as the centre's x, l, w, bottom and top, in shares of its box.
# They are asymmetric, so that the front differs from the back, and a little smaller than the box.
_PARTS = {
    "Car": [(0, 0.97, 0.94, 0.12, 0.58), (-0.14, 0.52, 0.84, 0.58, 0.97)],
    "Pedestrian": [(0, 0.7, 0.85, 0.02, 0.82), (0.1, 0.3, 0.35, 0.82, 0.97)],
    "Cyclist": [(0, 0.95, 0.3, 0.02, 0.55), (-0.12, 0.3, 0.85, 0.5, 0.97)],
}


@dataclass(frozen=True)
class Street:
    """Objects and scenery.

    Attributes:
        names: Each object's class.
        boxes: float64 [G,7].
        solids: float64 [S,8]: the cuboids that rays hit, each a box and a reflectance.
        owners: int64 [S]: the object that each solid is part of, or -1 for scenery.
    """

    names: list[str]
    boxes: Array
    solids: Array
    owners: Array

    def only(self, kept: Array) -> "Street":
        """The street with just the objects where bool [G] `kept` is true."""
        numbers = np.append(np.cumsum(kept) - 1, -1)[self.owners]
        stays = np.append(kept, True)[self.owners]
        names = [name for name, keep in zip(self.names, kept, strict=True) if keep]
        return Street(names, self.boxes[kept], self.solids[stays], numbers[stays])


def random_street(rng: Generator) -> Street:
    names, boxes, solids = [], [], []
    for name, (fewest, most, farthest, usual) in _CLASSES.items():
        for _ in range(rng.integers(fewest, most + 1)):
            x = rng.uniform(6, farthest)
            y = rng.uniform(-1, 1) * min(0.7 * x, 13)
            along_the_road = rng.integers(2) * math.pi + rng.normal(0, 0.08)
            yaw = along_the_road if rng.random() < 0.55 else rng.uniform(-math.pi, math.pi)
            box = _standing(x, y, usual * rng.uniform(0.92, 1.08, 3), yaw)
            shade = rng.uniform(0.3, 0.9)
            names.append(name)
            boxes.append(box)
            solids += [[*_part_of(box, *part), shade] for part in _PARTS[name]]
    scenery = _random_scenery(rng)
    owners = np.append(np.repeat(np.arange(len(names)), 2), np.full(len(scenery), -1))
    street = Street(names, np.array(boxes), np.concatenate([solids, scenery]), owners)
    roomy = street.boxes + np.array([0, 0, 0, 0.6, 0.6, 0, 0])
    return street.only(admit(scenery[:, :7].copy(), roomy, np.arange(len(names))))


def _random_scenery(rng: Generator) -> Array:
    solids = []
    for side in (-1, 1):
        start = rng.uniform(5, 20)
        while start < 70:
            length = rng.uniform(8, 22)
            wall = (length, 0.4, rng.uniform(2.5, 8))
            solids.append(_standing(start + length / 2, side * rng.uniform(16, 22), wall, 0))
            start += length + rng.uniform(0, 8)
        for _ in range(rng.integers(2, 5)):
            pole = (0.25, 0.25, rng.uniform(3, 7))
            solids.append(_standing(rng.uniform(10, 60), side * rng.uniform(6, 15), pole, 0))
    far_wall = (0.4, rng.uniform(10, 50), rng.uniform(3, 10))
    solids.append(
        _standing(rng.uniform(58, 75), rng.uniform(-15, 15), far_wall, rng.normal(0, 0.2))
    )
    return np.column_stack([solids, rng.uniform(0.3, 0.9, len(solids))])


def _standing(x: float, y: float, size: Array | tuple[float, ...], yaw: float) -> list[float]:
    return [x, y, size[2] / 2 - SENSOR_HEIGHT, *size, yaw]


def _part_of(
    box: list[float], ahead: float, long: float, wide: float, bottom: float, top: float
) -> list[float]:
    x, y, z, length, width, height, yaw = box
    x, y = x + ahead * length * math.cos(yaw), y + ahead * length * math.sin(yaw)
    z += (bottom + top - 1) / 2 * height
    return [x, y, z, long * length, wide * width, (top - bottom) * height, yaw]


def scan(street: Street, rng: Generator) -> tuple[Array, Array]:
    """Return the points, float32 [N,4] in ring order, and each object's visible share, [G]."""
    level, slopes = np.stack([np.cos(_AZIMUTHS), np.sin(_AZIMUTHS)], 1), np.tan(_ELEVATIONS)
    reach, hit, aimed = _cast(street.solids, street.owners, len(street.names), level, slopes)
    ring, column = np.nonzero(reach < MAX_RANGE)
    hit, rays = hit[ring, column], np.column_stack([level[column], slopes[ring]])
    xyz = rays * (reach[ring, column] + rng.normal(0, _RANGE_NOISE, len(ring)))[:, None]
    shades = np.append(street.solids[:, 7], _ROAD_REFLECTANCE)[hit] + rng.normal(0, 0.03, len(ring))
    seen = np.bincount(np.append(street.owners, -1)[hit] + 1, minlength=len(aimed) + 1)[1:]
    points = np.column_stack([xyz, shades.clip(0, 1)]).astype(np.float32)
    return points, seen / np.maximum(aimed, 1)


def photograph(street: Street) -> tuple[Array, Array]:
    """Each pixel's depth along x (float32 [H,W], infinite in the sky) and its uint8 grey."""
    down, across = ((np.arange(size) + 0.5 - size / 2) / FOCAL_LENGTH for size in IMAGE_SIZE)
    level = np.stack([np.ones_like(across), -across], 1)
    depth, hit, _ = _cast(street.solids, street.owners, len(street.names), level, -down)
    greys = (np.append(street.solids[:, 7], _ROAD_REFLECTANCE) * 255).astype(np.uint8)
    return depth, np.where(np.isfinite(depth), greys[hit], np.uint8(255))


@kernel
def _cast(
    solids: Array, owners: Array, objects: int, level: Array, slopes: Array
) -> tuple[Array, Array, Array]:
    """Cast a ray for each pair of a ground direction in `level` [W,2] and a slope in `slopes` [H].

    Returns the distance to each ray's first hit in multiples of the ray, the solid that it hits (-1
    for road or sky), and the number of rays that would hit each object if nothing hid it.
    """
    reach = np.empty((len(slopes), len(level)), np.float32)
    hit, aimed = np.full(reach.shape, -1, np.int32), np.zeros(objects, np.int64)
    last_owner = np.empty(len(slopes), np.int64)
    for column in range(len(level)):
        for row in range(len(slopes)):
            reach[row, column] = -SENSOR_HEIGHT / slopes[row] if slopes[row] < 0 else np.inf
            last_owner[row] = -1
        for s in range(len(solids)):
            # A column's rays have one ground direction, so one test rules out most solids.
            x, y, z, length, width, height, yaw, _ = solids[s]
            cos, sin, dx, dy = math.cos(yaw), math.sin(yaw), level[column, 0], level[column, 1]
            enter, leave = _slab(x * cos + y * sin, length, dx * cos + dy * sin, 0.0, np.inf)
            enter, leave = _slab(y * cos - x * sin, width, dy * cos - dx * sin, enter, leave)
            for row in range(len(slopes) if enter < leave else 0):
                first, last = _slab(z, height, slopes[row], enter, leave)
                if first < last:
                    if first < reach[row, column]:
                        reach[row, column], hit[row, column] = first, s
                    if owners[s] >= 0 and owners[s] != last_owner[row]:
                        aimed[owners[s]] += 1
                        last_owner[row] = owners[s]
    return reach, hit, aimed


@kernel
def _slab(
    centre: float, size: float, rate: float, enter: float, leave: float
) -> tuple[float, float]:
    """Narrow the interval [enter, leave] of a ray to where it is inside a solid along one axis."""
    one, other = (centre - size / 2) / rate, (centre + size / 2) / rate
    return max(enter, min(one, other)), min(leave, max(one, other))
