"""Plans a curtain as a path across the camera's rays, within the mirror's speed limit.

`angles` is float64 [R,M]: the laser's angle to each of M nodes on each of R rays, descending along
a ray. Nodes on neighbouring rays connect if their angles differ by less than `limit`. `rewards` is
float32 [R,M], so that its float64 sums are exact and ties are real ones. A path is int64 [R]: a
node on each ray, or -1.
"""

import numpy as np

from densefeed.compiled import kernel
from densefeed.samples import Array


@kernel
def first_movable(angles: Array, limit: float) -> Array:
    """int16 [R,2M-1]: for each ray and each move of 1-M to M-1 nodes, the first node that allows
    the move, or M if none does. Only far nodes allow large moves, so few pairs need testing.
    """
    rays, nodes = angles.shape
    nearest = np.full((rays, 2 * nodes - 1), nodes, np.int16)
    for ray in range(rays - 1):
        for i in range(nodes - 1, -1, -1):
            for j in range(nodes):
                if abs(angles[ray + 1, j] - angles[ray, i]) < limit:
                    nearest[ray, j - i + nodes - 1] = i
    return nearest


@kernel
def best_path(rewards: Array, angles: Array, limit: float, nearest: Array) -> Array:
    """The path with the greatest reward, and among those the least sum of squared turns.

    It is all -1 if no path crosses every ray. `nearest` is the result of `first_movable`.
    """
    rays, nodes = rewards.shape
    value, effort = rewards[-1].astype(np.float64), np.zeros(nodes)
    best, least = np.empty(nodes), np.empty(nodes)
    moves, chosen = np.empty((rays, nodes), np.int16), np.empty(nodes, np.int64)
    for ray in range(rays - 2, -1, -1):
        for node in range(nodes):
            best[node], least[node], chosen[node] = -np.inf, np.inf, 0
        # The inner loop handles one move and has no branches, so that it is vectorised.
        for move in range(1 - nodes, nodes):
            start = nearest[ray, move + nodes - 1]
            first, to = np.uint64(start), np.uint64(start + move)
            for n in range(nodes - max(0, move) - start):
                i, j = first + np.uint64(n), to + np.uint64(n)
                turn = angles[ray + 1, j] - angles[ray, i]
                gain, cost = value[j], effort[j] + turn * turn
                old_gain, old_cost, old_move = best[i], least[i], chosen[i]
                better = (gain > old_gain) | ((gain == old_gain) & (cost < old_cost))
                better &= abs(turn) < limit
                best[i] = gain if better else old_gain
                least[i] = cost if better else old_cost
                chosen[i] = move if better else old_move
        for node in range(nodes):
            value[node], effort[node] = rewards[ray, node] + best[node], least[node]
            moves[ray, node] = chosen[node]

    path = np.full(rays, -1, np.int64)
    if value.max() > -np.inf:
        path[0] = np.where(value == value.max(), effort, np.inf).argmin()
        for ray in range(rays - 1):
            path[ray + 1] = path[ray] + moves[ray, path[ray]]
    return path


@kernel
def greedy_path(rewards: Array, angles: Array, limit: float, draws: Array, smooth: bool) -> Array:
    """Choose the best reachable node on each ray in turn, and stop if none is reachable.

    Ties are broken by `draws` [R], random numbers in [0, 1). With `smooth`, ties after the first
    ray go to the smallest turn.
    """
    rays, nodes = rewards.shape
    path, tied = np.full(rays, -1, np.int64), np.empty(nodes, np.int64)
    for ray in range(rays):
        best, count = (-np.inf, 0.0), 0
        for node in range(nodes):
            turn = abs(angles[ray, node] - angles[ray - 1, path[ray - 1]]) if ray else 0.0
            merit = (np.float64(rewards[ray, node]), -turn if smooth else 0.0)
            if turn < limit and merit >= best:
                count = 0 if merit > best else count
                best, tied[count] = merit, node
                count += 1
        if not count:
            break
        path[ray] = tied[int(draws[ray] * count)]
    return path
