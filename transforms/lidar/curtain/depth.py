"""The scene as a depth image, and the sparse LiDAR sweep that precedes the curtains.

Camera and LiDAR share the origin. The camera looks along +x, with its principal point at the
image's centre, and a pixel's ray goes through the pixel's middle.
"""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from densefeed.errors import DataError
from densefeed.samples import Array

FARTHEST = 80.0  # Anything beyond this many metres counts as sky.

_SLICE = (-0.325, -0.275)  # the range of z, in metres, that a single beam sees
_SECTOR, _AZIMUTH_STEP, _BEAM_SPREAD = 0.4, 0.08, 26.9 / 64  # degrees


class Camera(NamedTuple):
    """The image's size and the focal length, all in pixels."""

    height: int
    width: int
    focal_length: float

    @property
    def rightward(self) -> Array:
        """float64 [W]: how far each column's ray goes to the right for a metre ahead."""
        return (np.arange(self.width) + 0.5 - self.width / 2) / self.focal_length

    @property
    def downward(self) -> Array:
        """float64 [H]: how far each row's ray goes down for a metre ahead."""
        return (np.arange(self.height) + 0.5 - self.height / 2) / self.focal_length


SCAN_CAMERA = Camera(256, 696, 348 / math.tan(math.radians(41)))
"""The camera that a scan is projected into. It is coarse, so that a ring has few holes."""


@dataclass(frozen=True)
class DepthImage:
    """Each pixel's distance along x.

    Attributes:
        values: Read-only uint16 [H,W], 0 where nothing is known.
        unit: The metres that a value of 1 stands for.
    """

    values: Array
    unit: float
    focal_length: float

    @classmethod
    def of_scan(cls, points: Array) -> "DepthImage":
        """Project [N,3 or more] points into `SCAN_CAMERA`. Each pixel keeps its nearest point."""
        height, width, focal_length = SCAN_CAMERA
        unit, empty = 0.002, 0xFFFF
        x, y, z = points[(points[:, 0] >= unit) & (points[:, 0] < FARTHEST), :3].T
        row, column = height / 2 - focal_length * z / x, width / 2 - focal_length * y / x
        seen = (row >= 0) & (row < height) & (column >= 0) & (column < width)
        pixels = row[seen].astype(np.intp) * width + column[seen].astype(np.intp)
        values = np.full(height * width, empty, np.uint16)
        np.minimum.at(values, pixels, np.rint(x[seen] / unit).astype(np.uint16))
        values[values == empty] = 0
        values.flags.writeable = False
        return cls(values.reshape(height, width), unit, focal_length)

    @property
    def camera(self) -> Camera:
        height, width = self.values.shape
        return Camera(height, width, self.focal_length)

    @property
    def largest(self) -> int:
        """The largest value that is nearer than `FARTHEST`."""
        return min(0xFFFF, math.ceil(FARTHEST / self.unit - 1e-6) - 1)

    def cloud(self) -> Array:
        """float32 [N,4]: a point for every pixel with a surface."""
        return self._points(*np.nonzero(self.values))

    def lidar(self, beams: int) -> Array:
        """float32 [N,4]: the points of a LiDAR with this number of beams. The fourth value is 1."""
        return self._points(*(self._level_beam() if beams == 1 else _fan(self.camera, beams)))

    def _points(self, rows: Array, columns: Array) -> Array:
        values, camera = self.values[rows, columns], self.camera
        solid = (values > 0) & (values <= self.largest)
        x = values[solid] * self.unit
        if not len(x):
            self._require_plausible_unit()
        y, z = -x * camera.rightward[columns[solid]], -x * camera.downward[rows[solid]]
        return np.stack([x, y, z, np.ones_like(x)], 1, dtype=np.float32)

    def _require_plausible_unit(self) -> None:
        """Refuse an image whose every surface is too far. The highest value marks sky."""
        surfaces = self.values[(self.values > 0) & (self.values < 0xFFFF)]
        if len(surfaces) and surfaces.min() > self.largest:
            raise DataError(
                f"With dataset.depth_unit={self.unit:g}, the nearest surface of a depth image is"
                f" {surfaces.min() * self.unit:g} m away, beyond the limit of {FARTHEST:g} m. Set"
                " it to the metres that a value of 1 stands for: 0.01 for centimetres, 0.001 for"
                " millimetres. If the unit is right, leave the image out with dataset.exclude."
            )

    def _level_beam(self) -> tuple[Array, Array]:
        """The rows and columns of a single beam. Each sector uses the column nearest its middle
        that has a pixel in the height slice, and takes the topmost such pixel."""
        camera = self.camera
        first = (camera.height + 1) // 2
        if first == camera.height:
            return np.empty(0, np.intp), np.empty(0, np.intp)
        sinking = camera.downward[first:, None] * self.unit
        low = np.floor(-_SLICE[1] / sinking).clip(0, 0xFFFF).astype(np.uint16)
        high = (np.ceil(-_SLICE[0] / sinking) - 1).clip(0, self.largest).astype(np.uint16)
        in_slice = (self.values[first:] > low) & (self.values[first:] <= high)
        columns = np.flatnonzero(in_slice.any(0))
        sector, part = np.divmod(np.degrees(np.arctan(-camera.rightward[columns])) / _SECTOR, 1)
        order = np.argsort(abs(part - 0.5), kind="stable")
        columns = columns[order[np.unique(sector[order], return_index=True)[1]]]
        return first + in_slice[:, columns].argmax(0), columns


@functools.lru_cache(maxsize=8)
def _fan(camera: Camera, beams: int) -> tuple[Array, Array]:
    """The rows and columns that the beams hit, each pixel once. More beams make a wider fan."""
    height, width, focal_length = camera
    half_view = math.degrees(math.atan(width / 2 / focal_length))
    azimuths = np.radians(np.arange(-half_view, half_view, _AZIMUTH_STEP))
    elevations = np.radians(np.linspace(-0.5, 0.5, beams) * _BEAM_SPREAD * beams)[:, None]
    rows = np.floor(height / 2 - focal_length * np.tan(elevations) / np.cos(azimuths))
    columns = np.floor(width / 2 + focal_length * np.tan(azimuths)).clip(0, width - 1)
    pixels = (rows * width + columns)[(rows >= 0) & (rows < height)]
    row, column = np.divmod(np.unique(pixels).astype(np.intp), width)
    return row, column
