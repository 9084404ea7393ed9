"""Kernels that group points by the cells of a grid.

With shuffled points, branches are mispredicted and hash lookups wait for each other. So the work is
split into short loops with no branches. To sort rows into lists, a loop writes each row to the end
of every list, and then advances only the list that the row belongs to.
"""

import numpy as np

from densefeed.compiled import kernel
from densefeed.samples import Array
from densefeed.transforms.lidar.point_rows import split

CELL_BITS = 20
"""The limit for each axis, so that a cell's three indices fit in one integer key."""

_RUN = 256
_MIXER = np.uint64(0x9E3779B97F4A7C15)


@kernel
def group(
    points: Array, geometry: Array, depth: int, limit: int, table: Array, columns: tuple[int, ...]
) -> tuple[Array, Array, Array]:
    """Compute the fields of a `Grouping`.

    `geometry` is float32 [3,3]: the grid's lowest corner, the cell size, and the number of cells.
    `table` is a hash table's memory. Its length is a power of two and at least N, and its
    dtype can hold any row index.
    """
    keys = _cell_keys(points, geometry, columns)
    leaders = _leaders(keys, table)
    firsts, others = _number_voxels(keys, leaders, table)
    firsts = firsts[:limit]
    counts, late = _join_voxels(others, leaders, table, len(firsts), depth)
    return _members(firsts, late, counts, depth, table), _coords(keys, firsts), counts


@kernel
def locate(
    points: Array, geometry: Array, limit: int, table: Array, columns: tuple[int, ...]
) -> Array:
    """int64 [N]: the number that `group` gives each point's voxel, or -1 if it has none."""
    keys = _cell_keys(points, geometry, columns)
    leaders = _leaders(keys, table)
    _number_voxels(keys, leaders, table)
    for i in range(len(keys)):
        voxel = np.int64(table[leaders[i]])
        keys[i] = voxel if (keys[i] >= 0) & (voxel < limit) else -1
    return keys


@kernel
def _cell_keys(points: Array, geometry: Array, columns: tuple[int, ...]) -> Array:
    """int64 [N]: each point's cell as one number, negative outside the grid.

    It divides in float32, so that a point on a border is rounded into the same cell as in spconv.
    """
    (x0, y0, z0), (dx, dy, dz), (nx, ny, nz) = geometry[0], geometry[1], geometry[2]
    keys, planes = np.empty(len(points), np.int64), np.empty((3, _RUN), np.float32)
    for first in range(0, len(points), _RUN):
        for i in range(split(points, first, planes, columns)):
            x, y, z = (planes[0, i] - x0) / dx, (planes[1, i] - y0) / dy, (planes[2, i] - z0) / dz
            within = (x >= 0) & (x < nx) & (y >= 0) & (y < ny) & (z >= 0) & (z < nz)
            key = (np.int64(np.int32(z)) << CELL_BITS | np.int32(y)) << CELL_BITS | np.int32(x)
            keys[np.uint64(first + i)] = key if within else -1
    return keys


@kernel
def _leaders(keys: Array, table: Array) -> Array:
    """For each key, find the first row that has it.

    Each row writes its index to the slot of its key's hash, in reverse order so that the first row
    wins. Rows that find another key in their slot retry with another hash. Every round resolves at
    least one key, so the loop ends. The table never needs clearing.
    """
    last, mixer = np.uint64(len(table) - 1), _MIXER
    leaders, waiting = np.empty(len(keys), table.dtype), np.empty(len(keys), table.dtype)
    for i in range(len(keys)):  # In this pass, `leaders` temporarily holds the slots.
        leaders[i] = _hash(keys[i], mixer) & last
    for i in range(len(keys)):
        row = np.uint64(len(keys) - 1 - i)
        table[leaders[row]] = row
    count = np.uint64(0)
    for i in range(len(keys)):
        leader = table[leaders[i]]
        leaders[i], waiting[count] = leader, i
        count += np.uint64(keys[leader] != keys[i])
    while count:
        mixer, before, count = mixer * _MIXER, np.int64(count), np.uint64(0)
        for j in range(before):
            row = waiting[np.uint64(before - 1 - j)]
            table[_hash(keys[row], mixer) & last] = row
        for j in range(before):
            row = waiting[count] = waiting[j]
            leader = leaders[row] = table[_hash(keys[row], mixer) & last]
            count += np.uint64(keys[leader] != keys[row])
    return leaders


@kernel
def _hash(key: int, mixer: np.uint64) -> np.uint64:
    return np.uint64(key) * mixer >> np.uint64(40)


@kernel
def _number_voxels(keys: Array, leaders: Array, numbers: Array) -> tuple[Array, Array]:
    """Split the rows in the grid into each voxel's first point and the rest.

    The voxel numbers of the first points are written to `numbers`.
    """
    firsts, others = np.empty_like(leaders), np.empty_like(leaders)
    found = rest = np.uint64(0)
    for i in range(len(keys)):
        within, leads = np.uint64(keys[i] >= 0), np.uint64(leaders[i] == i)
        firsts[found], others[rest], numbers[i] = i, i, found
        found += within & leads
        rest += within & ~leads
    return firsts[:found], others[:rest]


@kernel
def _join_voxels(
    others: Array, leaders: Array, numbers: Array, voxels: int, depth: int
) -> tuple[Array, Array]:
    """Return each voxel's point count, and [K,3]: the row, voxel and rank of its later points."""
    counts, late = np.ones(voxels + 1, np.int32), np.empty((len(others), 3), leaders.dtype)
    joined = np.uint64(0)
    for j in range(len(others)):
        # The extra entry is for voxels beyond the limit.
        late[j, 1] = min(numbers[leaders[others[j]]], voxels)
    counts[voxels] = depth
    for j in range(len(others)):
        voxel = late[j, 1]
        rank = counts[voxel]
        room = rank < depth
        counts[voxel] = rank + room
        late[joined, 0], late[joined, 1], late[joined, 2] = others[j], voxel, rank
        joined += np.uint64(room)
    return counts[:voxels], late[:joined]


@kernel
def _members(firsts: Array, late: Array, counts: Array, depth: int, starts: Array) -> Array:
    members, kept = np.empty((len(firsts) + len(late), 2), np.uint32), np.uint64(0)
    for voxel in range(len(firsts)):
        members[kept, 0], members[kept, 1], starts[voxel] = firsts[voxel], voxel * depth, kept
        kept += np.uint64(counts[voxel])
    for j in range(len(late)):
        row, voxel, rank = late[j, 0], late[j, 1], late[j, 2]
        at = starts[voxel] + rank
        members[at, 0], members[at, 1] = row, voxel * depth + rank
    return members


@kernel
def _coords(keys: Array, firsts: Array) -> Array:
    coords, last = np.empty((len(firsts), 3), np.int32), (1 << CELL_BITS) - 1
    for voxel in range(len(firsts)):
        key = keys[firsts[voxel]]
        coords[voxel, 0] = key >> 2 * CELL_BITS
        coords[voxel, 1], coords[voxel, 2] = key >> CELL_BITS & last, key & last
    return coords
