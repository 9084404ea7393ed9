"""From points to voxels or pillars, with spconv's results and without its dense grid."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from densefeed.compiled import kernel
from densefeed.errors import ConfigError
from densefeed.samples import Array
from densefeed.settings import Count, Positive, SettingError, check_fields
from densefeed.transforms.lidar.scene import Bounds, columns_of, read_only
from densefeed.transforms.lidar.streaming import fill_voxels

_MOST_CELLS = 1 << 20  # along one axis, so that a cell's three numbers fit one key
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class Grouping(NamedTuple):
    """Which points of a cloud each voxel holds. All int32.

    Attributes:
        members: [M]: the rows of the points that are kept, voxel after voxel.
        coords: [V,3]: each voxel's cell as z, y, x, in order of first appearance.
        counts: [V]: the points that each voxel keeps.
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
        voxels, columns = np.empty(shape, np.float32), columns_of(points)
        fill_voxels(
            read_only(points, np.float32), grouping.members, grouping.counts, voxels, columns
        )
        return voxels, grouping.coords, grouping.counts


@kernel
def _group(points: Array, geometry: Array, depth: int, limit: int) -> tuple[Array, Array, Array]:
    # Each axis apart, so that the divisions are vectorised. They are in float32, and not products,
    # because spconv's rounding decides the points on a border.
    keys, along = np.zeros(len(points), np.int64), np.empty(len(points), np.float32)
    for axis in range(3):
        for i in range(len(points)):
            along[i] = points[i, axis]
        low, size, count = geometry[0, axis], geometry[1, axis], geometry[2, axis]
        for i in range(len(points)):
            cell = (along[i] - low) / size
            within = (cell >= 0) & (cell < count)
            keys[i] |= np.int64(np.int32(cell) if within else np.int32(-1)) << 20 * axis

    limit, bits = min(limit, len(points)), 4
    while 1 << bits < 3 * limit:
        bits += 1
    table = np.zeros(1 << bits, np.uint32)  # a voxel's number plus 1, by the hash of its key
    shift, last = np.uint64(64 - bits), np.uint64((1 << bits) - 1)
    cells, counts = np.empty(limit + 1, np.int64), np.zeros(limit + 1, np.int32)
    owners, found = np.empty(len(points), np.uint32), 0
    # Shuffled points make every branch a guess, so there are few. Voxel 0 stands for "none".
    for i in range(len(points)):
        key = cells[0] = keys[i]
        at = (np.uint64(key) * _MIXER) >> shift
        while cells[table[at]] != key:
            at = (at + np.uint64(1)) & last
        new = np.int64((table[at] == 0) & (found < limit) & (key >= 0))
        found += new
        voxel = np.uint32(table[at] + new * found)
        table[at], cells[voxel] = voxel, key
        owners[i] = voxel

    for i in range(len(points)):
        voxel = owners[i]
        room = counts[voxel] < depth
        owners[i] = voxel * room
        counts[voxel] += room
    ends, kept = np.empty(found + 1, np.uint32), 0
    for v in range(1, found + 1):
        ends[v] = kept
        kept += counts[v]
    ends[0] = kept
    members = np.empty(len(points), np.int32)
    for i in range(len(points)):
        members[ends[owners[i]]] = i
        ends[owners[i]] += 1

    coords = np.empty((found, 3), np.int32)
    for v in range(found):
        key = cells[v + 1]
        coords[v, 0], coords[v, 1], coords[v, 2] = key >> 40, key >> 20 & 0xFFFFF, key & 0xFFFFF
    return members[:kept], coords, counts[1 : found + 1]
