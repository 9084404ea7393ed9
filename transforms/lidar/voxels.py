"""From points to voxels or pillars, with spconv's results and without its dense grid."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from densefeed.compiled import kernel
from densefeed.errors import ConfigError
from densefeed.samples import Array
from densefeed.settings import Count, Positive, SettingError, check_fields
from densefeed.transforms.lidar.boxes import columns_of
from densefeed.transforms.lidar.scene import Bounds, read_only
from densefeed.transforms.lidar.streaming import fill_voxels

_MOST_CELLS = 1 << 20  # along one axis, so that a cell's three numbers fit one key
_MOST_SLOTS = 1 << 28
_BLOCK = 512
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class Grouping(NamedTuple):
    """Which points of a cloud each voxel holds.

    Attributes:
        members: uint32 [M,2]: the row of each point that is kept and its place among the V x T,
            in the order of those places.
        coords: int32 [V,3]: each voxel's cell as z, y, x, in order of first appearance.
        counts: int32 [V]: the points that each voxel keeps.
    """

    members: Array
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
        if (slots := self.points_per_voxel * max(self.max_voxels, self.limit(False))) > _MOST_SLOTS:
            problem = f"times points_per_voxel is {slots:,}, over the limit of {_MOST_SLOTS:,}."
            raise SettingError("Voxelizer", "max_voxels", problem)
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
        limit = min(self.limit(training), len(points))
        table = np.zeros(1 << (3 * limit).bit_length(), np.uint16 if limit < 1 << 16 else np.uint32)
        depth, columns = self.points_per_voxel, columns_of(points)
        return Grouping(*_group(points, self._geometry, depth, limit, table, columns))

    def __call__(self, points: Array, training: bool = False) -> tuple[Array, Array, Array]:
        """Voxels float32 [V,T,C], their cells int32 [V,3] as z, y, x, and counts int32 [V]."""
        grouping = self.group(points, training)
        shape = (len(grouping.counts), self.points_per_voxel, points.shape[1])
        voxels, columns = np.empty(shape, np.float32), columns_of(points)
        fill_voxels(read_only(points, np.float32), grouping.members, voxels, columns)
        return voxels, grouping.coords, grouping.counts


@kernel
def _group(
    points: Array, geometry: Array, depth: int, limit: int, table: Array, columns: tuple[int, ...]
) -> tuple[Array, Array, Array]:
    """`table` is zeros, a power of two long. It maps a hash of a cell to its voxel, from 1."""
    last = np.uint64(len(table) - 1)
    cells, counts = np.empty(limit + 1, np.int64), np.zeros(limit + 1, np.uint32)
    owners, keys = np.empty((len(points), 2), np.uint32), np.empty(_BLOCK, np.int64)
    found = np.int64(0)
    for first in range(0, len(points), _BLOCK):
        some = owners[first : first + _BLOCK]
        _cell_keys(points[first : first + _BLOCK].reshape(-1), geometry, keys, columns)
        # Shuffled points make every branch a guess, so there are few. Voxel 0 stands for "none".
        for i in range(len(some)):
            some[i, 0] = (np.uint64(keys[i]) * _MIXER >> np.uint64(36)) & last
        for i in range(len(some)):
            key = cells[0] = keys[i]
            at = np.uint64(some[i, 0])
            while cells[table[at]] != key:
                at = (at + np.uint64(1)) & last
            new = np.int64((table[at] == 0) & (found < limit) & (key >= 0))
            found += new
            voxel = np.uint32(table[at] + new * found)
            table[at], cells[voxel] = voxel, key
            some[i, 0], some[i, 1] = voxel, counts[voxel]
            counts[voxel] += 1

    coords, sizes = np.empty((found, 3), np.int32), np.empty(found, np.int32)
    starts, kept = counts, 0
    for v in range(found):
        key = cells[v + 1]
        coords[v, 0], coords[v, 1], coords[v, 2] = key >> 40, key >> 20 & 0xFFFFF, key & 0xFFFFF
        sizes[v] = min(counts[v + 1], depth)
        starts[v + 1] = kept
        kept += sizes[v]
    members = np.empty((kept + 1, 2), np.uint32)  # the spare row takes the points left out
    for i in range(len(points)):
        voxel, rank = owners[i, 0], owners[i, 1]
        row = np.uint32(
            kept + (np.int64(starts[voxel] + rank) - kept) * ((voxel > 0) & (rank < depth))
        )
        members[row, 0], members[row, 1] = i, (voxel - 1) * depth + rank
    return members[:kept], coords, sizes


@kernel
def _cell_keys(values: Array, geometry: Array, keys: Array, columns: tuple[int, ...]) -> None:
    """Each point's cell as one number, negative outside the grid.

    In float32 and by division, because spconv's rounding decides the points on a border.
    """
    (x0, y0, z0), (dx, dy, dz), (nx, ny, nz) = geometry[0], geometry[1], geometry[2]
    step = len(columns)
    for i in range(len(values) // step):
        x, y = (values[i * step] - x0) / dx, (values[i * step + 1] - y0) / dy
        z = (values[i * step + 2] - z0) / dz
        within = (x >= 0) & (x < nx) & (y >= 0) & (y < ny) & (z >= 0) & (z < nz)
        key = np.int64(np.int32(z)) << 40 | np.int64(np.int32(y)) << 20 | np.int64(np.int32(x))
        keys[i] = key if within else -1
