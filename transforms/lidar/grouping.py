"""Kernels that group points by the cells of a grid.

With shuffled points, branches are mispredicted and hash lookups wait for each other. So the work is
split into short loops with no branches. To filter rows, a loop writes each row to the end of a
list, and advances that end only if the row belongs there.

A point's "leader" is the first point in the same cell.
"""

import numpy as np

from densefeed.compiled import kernel
from densefeed.samples import Array
from densefeed.transforms.lidar.point_rows import flagged, new_flags, split

CELL_BITS = 20
"""The limit for each axis, so that a cell's three indices fit in one integer key."""

_RUN = 256
_OUTSIDE = np.float32(-1)
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_u = np.uint32
_X_MIXER, _Y_MIXER, _Z_MIXER = _u(0xD1B54A33), _u(0xABC98389), _u(0x8CB92BA7)


@kernel
def group(
    points: Array, geometry: Array, depth: int, limit: int, table: Array, columns: tuple[int, ...]
) -> tuple[Array, Array, Array]:
    """Compute the fields of a `Grouping`.

    `geometry` is float32 [3,3]: the grid's lowest corner, the cell size, and the number of cells.
    `depth` is the most points in a voxel, and `limit` the most voxels. `table` is scratch memory
    for a hash table. Its length is a power of two and at least N, and its dtype can hold any row
    index.
    """
    keys, leaders = _cell_keys(points, geometry, table, columns)
    others = _find_leaders(keys, leaders, table)
    firsts = _number_voxels(keys, leaders, table)[:limit]
    counts, late = _join_voxels(others, keys, leaders, table, len(firsts), depth)
    return _members(firsts, late, counts, depth, table), _coords(keys, firsts), counts


@kernel
def locate(
    points: Array, geometry: Array, limit: int, table: Array, columns: tuple[int, ...]
) -> Array:
    """int64 [N]: the number that `group` gives each point's voxel, or -1 if it has none."""
    keys, leaders = _cell_keys(points, geometry, table, columns)
    _find_leaders(keys, leaders, table)
    _number_voxels(keys, leaders, table)
    for i in range(len(keys)):
        voxel = np.int64(table[leaders[i]])
        keys[i] = voxel if (keys[i] >= 0) & (voxel < limit) else -1
    return keys


@kernel
def _cell_keys(
    points: Array, geometry: Array, table: Array, columns: tuple[int, ...]
) -> tuple[Array, Array]:
    """Each point's cell as an int64 key, which is -1 outside the grid, and its slot in `table`.

    It divides in float32, so that a point on a border is rounded into the same cell as in spconv.
    """
    (x0, y0, z0), (dx, dy, dz), (nx, ny, nz) = geometry[0], geometry[1], geometry[2]
    keys, slots = np.empty(len(points), np.int64), np.empty(len(points), table.dtype)
    planes, cells = np.empty((3, _RUN), np.float32), np.empty((3, _RUN), np.int32)
    # A slot is the top bits of a hash. Masking the shift shows LLVM that 32 bits are enough.
    unused_bits = _u(32 - max(1, round(np.log2(len(table))))) & _u(31)
    for first in range(0, len(points), _RUN):
        count = split(points, first, planes, columns)
        for i in range(count):
            x, y, z = (planes[0, i] - x0) / dx, (planes[1, i] - y0) / dy, (planes[2, i] - z0) / dz
            within = (x >= 0) & (x < nx) & (y >= 0) & (y < ny) & (z >= 0) & (z < nz)
            cells[0, i] = np.int32(x if within else _OUTSIDE)
            cells[1, i] = np.int32(y if within else _OUTSIDE)
            cells[2, i] = np.int32(z if within else _OUTSIDE)
        for i in range(count):
            key = (np.int64(cells[2, i]) << CELL_BITS | cells[1, i]) << CELL_BITS | cells[0, i]
            keys[np.uint64(first + i)] = key
        for i in range(count):
            mixed = _u(cells[0, i]) * _X_MIXER + _u(cells[1, i]) * _Y_MIXER
            slots[np.uint64(first + i)] = _u(mixed + _u(cells[2, i]) * _Z_MIXER) >> unused_bits
    return keys, slots


@kernel
def _find_leaders(keys: Array, leaders: Array, table: Array) -> Array:
    """Replace each row's slot in `leaders` by the first row that has the same key.

    Each row writes its index to its slot, in reverse order so that the first row wins. Rows that
    find another key in their slot retry with another hash. Every round resolves at least one key,
    so the loop ends. The table never needs clearing. Returns the rows that lost the first round.
    """
    for i in range(len(keys)):
        row = np.uint64(len(keys) - 1 - i)
        table[leaders[row]] = row
    for i in range(len(keys)):
        leaders[i] = table[leaders[i]]
    lost = new_flags(len(keys))
    for i in range(len(keys)):
        lost[i] = _u(leaders[i]) != _u(i)
    others = flagged(lost, leaders)
    waiting, count = np.empty_like(others), np.uint64(0)
    for row in others:
        waiting[count] = row
        count += np.uint64(keys[leaders[row]] != keys[row])
    last, mixer = np.uint64(len(table) - 1), np.uint64(1)
    while count:
        mixer, before, count = mixer * _MIXER, np.int64(count), np.uint64(0)
        for j in range(before):
            row = waiting[np.uint64(before - 1 - j)]
            table[_hash(keys[row], mixer) & last] = row
        for j in range(before):
            row = waiting[count] = waiting[j]
            leader = leaders[row] = table[_hash(keys[row], mixer) & last]
            count += np.uint64(keys[leader] != keys[row])
    return others


@kernel
def _hash(key: int, mixer: np.uint64) -> np.uint64:
    return np.uint64(key) * mixer >> np.uint64(40)


@kernel
def _number_voxels(keys: Array, leaders: Array, numbers: Array) -> Array:
    """Return each voxel's first point, and write the voxel's number to that row of `numbers`."""
    is_first = new_flags(len(keys))
    for i in range(len(keys)):
        is_first[i] = (_u(leaders[i]) == _u(i)) & (keys[i] >= 0)
    firsts = flagged(is_first, leaders)
    for voxel in range(len(firsts)):
        numbers[firsts[voxel]] = voxel
    return firsts


@kernel
def _join_voxels(
    others: Array, keys: Array, leaders: Array, numbers: Array, voxels: int, depth: int
) -> tuple[Array, Array]:
    """Add the points that are not leaders to their voxels, up to `depth` points in each.

    Returns each voxel's point count, and [K,3]: each added point's row, voxel and place in it.
    """
    counts, late = np.ones(voxels, np.int32), np.empty((len(others), 3), leaders.dtype)
    asking = np.uint64(0)
    for row in others:
        voxel = numbers[leaders[row]]
        late[asking, 0], late[asking, 1] = row, voxel
        asking += np.uint64((leaders[row] != row) & (keys[row] >= 0) & (voxel < voxels))
    joined = np.uint64(0)
    for j in range(asking):
        row, voxel = late[j, 0], late[j, 1]
        rank = counts[voxel]
        room = rank < depth
        counts[voxel] = rank + room
        late[joined, 0], late[joined, 1], late[joined, 2] = row, voxel, rank
        joined += np.uint64(room)
    return counts, late[:joined]


@kernel
def _members(firsts: Array, late: Array, counts: Array, depth: int, starts: Array) -> Array:
    """Compute `Grouping.members`. `late` is from `_join_voxels`, and `starts` is scratch memory."""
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
