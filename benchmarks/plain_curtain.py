"""The optimised light curtain in plain vectorised NumPy, sharing no code with densefeed's.

It works in the camera's frame (x right, y down, z ahead), with the default device. All that
depends on the geometry alone is made once.
"""

import numpy as np

from densefeed.samples import Array

BASELINE, APERTURE = 3.0, 0.00055
MAX_TURN, DIVERGENCE, HALF_FAN = np.radians([0.21, 0.055, 40])


class PlainCurtain:
    def __init__(self, height: int, width: int, focal: float, cells: tuple[int, int]) -> None:
        """`cells` are the rows and columns of a map from x, y = 0, -40 to 70.4, 40."""
        u, v = np.meshgrid(np.arange(width) + 0.5 - width / 2, np.arange(height) + 0.5 - height / 2)
        rays = np.stack([u, v, np.full_like(u, focal)])
        self.rays = rays / np.linalg.norm(rays, axis=0)
        bearings, ranges = np.arctan2(focal, u[0, ::-1, None]), np.linspace(3, 70.4, 80)
        self.x, self.z = ranges * np.cos(bearings), ranges * np.sin(bearings)
        self.angles = np.arctan2(self.z, self.x - BASELINE)
        turns = self.angles[1:, None, :] - self.angles[:-1, :, None]
        self.connected, self.efforts = abs(turns) < MAX_TURN, turns**2
        row, column = (40 - self.x) / 80 * cells[0], self.z / 70.4 * cells[1]
        self.on_map = (row >= 0) & (row < cells[0]) & (column < cells[1])
        self.cells = tuple(np.where(self.on_map, place, 0).astype(int) for place in (row, column))

    def plan(self, scores: Array) -> Array:
        """The laser's angle for each column from the left, given probabilities [K,Y,X]."""
        p = scores.clip(1e-5, 1 - 1e-5)
        entropy = -(p * np.log2(p) + (1 - p) * np.log2(1 - p)).mean(0)
        rewards = np.where(self.on_map, entropy[self.cells], 0).astype(float)
        value, effort, pointers = rewards[-1], np.zeros(80), []
        for ray in reversed(range(len(rewards) - 1)):
            gains = np.where(self.connected[ray], value, -np.inf)
            best = gains.max(1)
            costs = np.where(gains == best[:, None], effort + self.efforts[ray], np.inf)
            pointers.append(costs.argmin(1))
            value, effort = rewards[ray] + best, costs[np.arange(80), pointers[-1]]
        path = [np.where(value == value.max(), effort, np.inf).argmin()]
        for pointer in reversed(pointers):
            path.append(pointer[path[-1]])
        return np.asarray(self.angles[np.arange(len(path)), path][::-1])

    def simulate(self, angles: Array, depth: Array) -> Array:
        """The returns [N,4] in the LiDAR's frame, from each pixel's `depth` in metres."""
        middle, one, other = (self._reach(angles, face) for face in (0, 1, -1))
        thickness, error = abs(one - other), abs(depth / self.rays[2] - middle)
        intensity = np.floor(255 * (1 - error / thickness))
        height = -middle * self.rays[1]
        lit = (abs(angles - np.pi / 2) <= HALF_FAN) & (one > 0) & (other > 0)
        kept = lit & (depth > 0) & (depth < 80) & (intensity >= 50) & (height >= -3) & (height <= 2)
        x, y, z = self.rays[:, kept] * middle[kept]
        return np.stack([z, -x, -y, intensity[kept] / 255], 1).astype(np.float32)

    def _reach(self, angles: Array, face: int) -> Array:
        """How far along each pixel's ray the sheet's middle lies, or one of its faces."""
        shift = face * APERTURE / 2
        origin = BASELINE + shift * np.sin(angles), -shift * np.cos(angles)
        normal = np.sin(angles + face * DIVERGENCE), -np.cos(angles + face * DIVERGENCE)
        distance = normal[0] * origin[0] + normal[1] * origin[1]
        return np.asarray(distance / (normal[0] * self.rays[0] + normal[1] * self.rays[2]))
