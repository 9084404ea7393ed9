"""From points to voxels or pillars, with spconv's results and without its dense grid."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from densefeed.compiled import kernel
from densefeed.errors import ConfigError
from densefeed.samples import Array
from densefeed.settings import Count, Positive, SettingError, check_fields
from densefeed.transforms.lidar.scene import Bounds, read_only

_MOST_CELLS = 1 << 20  # along one axis, so that a cell's three numbers fit one key
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class Grouping(NamedTuple):
    """Which voxel each point of a cloud goes to. All int32.

    Attributes:
        slots: [N,2]: each point's voxel and its place there; the voxel is -1 if it is left out.
        coords: [V,3]: each voxel's cell as z, y, x, in order of first appearance.
        counts: [V]: the points that each voxel keeps.
    """

    slots: Array
    coords: Array
    counts: Array


@dataclass
class Voxelizer:
    """Groups points by the cells of a grid.

    Attributes:
        size: A cell's x, y and z, in metres.
        range: The grid's lowest and highest corner.
        points_per_voxel: A voxel keeps its first points, up to this many.
        max_voxels: In training. Past it, points still join the voxels that exist.
        max_voxels_eval: In validation and test; `max_voxels` if None.
        padded: Whether a batch has a row of `max_voxels` for each sample, for `DataParallel`.
    """

    size: tuple[Positive, Positive, Positive] = (0.05, 0.05, 0.1)
    range: Bounds = (0.0, -40.0, -3.0, 70.4, 40.0, 1.0)
    points_per_voxel: Count = 5
    max_voxels: Count = 17000
    max_voxels_eval: Count | None = None
    padded: bool = False

    def __post_init__(self) -> None:
        check_fields(self)
        cells = np.subtract(self.range[3:], self.range[:3]) / self.size
        if not all(abs(n - np.rint(n)) < 0.01 and 0.5 < n <= _MOST_CELLS for n in cells):
            raise SettingError(
                "Voxelizer",
                "size",
                f"is {list(self.size)}, which cuts the range {list(self.range)} into"
                f" {' x '.join(f'{n:g}' for n in cells)} cells. Choose the two so that each is a"
                f" whole number from 1 to {_MOST_CELLS:,}.",
            )
        self._geometry = np.array([self.range[:3], self.size, cells.round()], np.float32)

    @property
    def grid(self) -> tuple[int, int, int]:
        """The number of cells along x, y and z."""
        x, y, z = map(int, self._geometry[2])
        return x, y, z

    def limit(self, training: bool) -> int:
        """The most voxels that a sample may have."""
        return self.max_voxels if training else self.max_voxels_eval or self.max_voxels

    def group(self, points: Array, training: bool = False) -> Grouping:
        """Assign [N,C] points to voxels, without copying them."""
        points = read_only(points, np.float32)
        if points.ndim != 2 or points.shape[1] < 3:
            raise ConfigError(f"The points have shape {points.shape}, but must be [N,3 or more].")
        return Grouping(
            *_group(points, self._geometry, self.points_per_voxel, self.limit(training))
        )

    def __call__(self, points: Array, training: bool = False) -> tuple[Array, Array, Array]:
        """Voxels float32 [V,T,C], their cells int32 [V,3] as z, y, x, and counts int32 [V]."""
        grouping = self.group(points, training)
        shape = (len(grouping.counts), self.points_per_voxel, points.shape[1])
        voxels = np.empty(shape, np.float32)
        fill_voxels(read_only(points, np.float32), grouping.slots, voxels)
        return voxels, grouping.coords, grouping.counts


@kernel
def _group(points: Array, geometry: Array, depth: int, limit: int) -> tuple[Array, Array, Array]:
    (x0, y0, z0), (dx, dy, dz), (nx, ny, nz) = geometry[0], geometry[1], geometry[2]
    keys = np.empty(len(points), np.int64)
    for i in range(len(points)):
        # In float32, and by division, because spconv's rounding decides the points on a border.
        x, y, z = (points[i, 0] - x0) / dx, (points[i, 1] - y0) / dy, (points[i, 2] - z0) / dz
        within = (x >= 0) & (x < nx) & (y >= 0) & (y < ny) & (z >= 0) & (z < nz)
        keys[i] = np.int64(z) << 40 | np.int64(y) << 20 | np.int64(x) if within else -1

    limit, bits = min(limit, len(points)), 4
    while 1 << bits < 3 * limit:
        bits += 1
    table = np.zeros(1 << bits, np.uint32)  # a voxel's number plus 1, by the hash of its key
    shift, last = np.uint64(64 - bits), np.uint64((1 << bits) - 1)
    cells, counts = np.empty(limit + 1, np.int64), np.zeros(limit + 1, np.int32)
    slots, found = np.full((len(points), 2), -1, np.int32), 0
    for i in range(len(points)):
        key = keys[i]
        if key < 0:
            continue
        at = (np.uint64(key) * _MIXER) >> shift
        while table[at] and cells[table[at]] != key:
            at = (at + np.uint64(1)) & last
        voxel = table[at]
        if not voxel:
            if found == limit:
                continue
            found += 1
            voxel = table[at] = np.uint32(found)
            cells[voxel] = key
        if counts[voxel] < depth:
            slots[i, 0], slots[i, 1] = voxel - 1, counts[voxel]
            counts[voxel] += 1

    coords = np.empty((found, 3), np.int32)
    for v in range(found):
        key = cells[v + 1]
        coords[v, 0], coords[v, 1], coords[v, 2] = key >> 40, key >> 20 & 0xFFFFF, key & 0xFFFFF
    return slots, coords, counts[1 : found + 1]


@kernel
def fill_voxels(points: Array, slots: Array, voxels: Array) -> None:
    """Write all of float32 [V or more,T,C] `voxels`: the points in their slots, else zeros."""
    voxels.reshape(-1)[:] = 0
    for i in range(len(points)):
        if slots[i, 0] >= 0:
            voxel, place = np.uint32(slots[i, 0]), np.uint32(slots[i, 1])
            for feature in range(points.shape[1]):
                voxels[voxel, place, feature] = points[i, feature]
