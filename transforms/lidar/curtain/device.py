"""The light curtain device: a sheet of laser light that a mirror steers across a camera's columns.

A curtain is float64 [W]: for each column from the left, the distance along x at which the sheet
crosses the column's ray, or NaN if it does not. The planner and the simulator both take their
angles from `CurtainDevice.laser_angles`, so they agree on the laser's side.
"""

import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from numpy.random import Generator

from densefeed.compiled import kernel
from densefeed.samples import Array
from densefeed.settings import Expect, Positive, Probability, check_fields
from densefeed.transforms.lidar.curtain.depth import Camera, DepthImage

_REACH = 3.0  # The sheet lights this many metres above and below the camera.
# The sheet's thickness at the laser, in metres. Its two faces converge, cross, and then spread.
_APERTURE = 0.00055

_Degrees = Annotated[float, Expect("degrees, above 0 and below 180", lambda x: 0 < x < 180)]


@dataclass
class SparsifyReturn:
    """Which of a curtain's pixels become points.

    Attributes:
        max_height: The greatest z, in metres.
        pos_intensity_thresh: Pixels at least this bright, out of 255, are all kept.
        neg_subsampling_rate: The share of the others that is kept, at random.
    """

    max_height: float = 2.0
    pos_intensity_thresh: Annotated[
        int, Expect("a whole number, 0 to 255", lambda n: 0 <= n <= 255)
    ] = 50
    neg_subsampling_rate: Probability = 0.0

    def __post_init__(self) -> None:
        check_fields(self)


@dataclass
class CurtainDevice:
    """The laser and its mirror. Lengths are in metres, and angles in degrees.

    Attributes:
        baseline: The distance of the laser to the right of the camera.
        max_turn: The largest angle that the mirror can turn from one column to the next.
        laser_fov: The laser's field of view, centred on +x.
        half_divergence: The angle by which each face of the sheet spreads.
    """

    baseline: Positive = 3.0
    max_turn: _Degrees = 0.21
    laser_fov: _Degrees = 80.0
    half_divergence: _Degrees = 0.055

    def __post_init__(self) -> None:
        check_fields(self)

    def laser_angles(self, rightward: Array, depths: Array) -> Array:
        """The laser's angles, in radians from the right, to the points at `depths` on the rays."""
        return np.asarray(np.arctan2(depths, rightward * depths - self.baseline))

    def steer(self, wanted: Array, camera: Camera) -> Array:
        """Return the curtain that the device really produces when asked for `wanted`.

        The mirror sweeps from the left, and lags wherever it would have to turn too fast. A column
        is dark if the sheet then misses its ray or leaves the laser's field of view.
        """
        rightward = camera.rightward
        angles = _follow(self.laser_angles(rightward, wanted), math.radians(self.max_turn))
        depths = self._crossing(rightward, angles, 0)
        lit = (depths > 0) & (abs(angles - math.pi / 2) <= math.radians(self.laser_fov) / 2)
        return np.where(lit, depths, np.nan)

    def thickness(self, curtain: Array, camera: Camera) -> Array:
        """float64 [W]: the depth between the sheet's two faces, on each column's ray.

        NaN where there is no curtain, or where it is so far away that a face misses the ray.
        """
        rightward = camera.rightward
        angles = self.laser_angles(rightward, curtain)
        near, far = (self._crossing(rightward, angles, face) for face in (-1, 1))
        return np.where((near > 0) & (far > 0), abs(far - near), np.nan)

    def sense(
        self, scene: DepthImage, curtain: Array, keep: SparsifyReturn | None, rng: Generator
    ) -> Array:
        """float32 [N,4]: x, y, z and an intensity in [0, 1]. The points lie on the curtain itself.

        If `keep` is None, every pixel on the curtain becomes a point, even a dark one.
        """
        camera, keep = scene.camera, keep or SparsifyReturn(_REACH, 0)
        least = 0 if keep.neg_subsampling_rate else keep.pos_intensity_thresh
        points = _returns(
            scene.values,
            scene.unit,
            scene.largest,
            (curtain, self.thickness(curtain, camera), camera.rightward, camera.downward),
            min(keep.max_height, _REACH),
            least,
        )
        if least == keep.pos_intensity_thresh:
            return points
        kept = np.rint(points[:, 3] * 255) >= keep.pos_intensity_thresh
        weak = np.flatnonzero(~kept)
        kept[rng.choice(weak, int(keep.neg_subsampling_rate * len(weak)), replace=False)] = True
        return np.asarray(points[kept])

    def _crossing(self, rightward: Array, angles: Array, face: int) -> Array:
        """The depth at which each ray meets the sheet's middle (0), or a face of it (-1, 1)."""
        spread = math.radians(self.half_divergence)
        turned = angles - face * spread
        sin, offset = np.sin(turned), face * _APERTURE / 2 * math.cos(spread)
        with np.errstate(divide="ignore"):
            return np.asarray((self.baseline * sin - offset) / (rightward * sin - np.cos(turned)))


@kernel
def _follow(wanted: Array, most: float) -> Array:
    """The mirror's angles as it follows `wanted` at its top speed. It keeps turning across NaNs."""
    angles, latest, room = wanted.copy(), 0.0, np.inf
    for column in range(len(wanted)):
        room += most
        if not math.isnan(wanted[column]):
            latest = angles[column] = min(max(wanted[column], latest - room), latest + room)
            room = 0.0
    return angles


@kernel
def _returns(
    values: Array,
    unit: float,
    largest: int,
    geometry: tuple[Array, Array, Array, Array],
    top: float,
    least: int,
) -> Array:
    """The points of the curtain's pixels with z <= `top` and intensity >= `least`, row by row."""
    curtain, thickness, rightward, downward = geometry
    height, width = values.shape
    # Few pixels lie near the curtain, and a test on the stored values rules out the rest.
    low, high = np.ones(width, np.uint16), np.zeros(width, np.uint16)
    for u in range(width):
        if thickness[u] > 0 and least == 0:
            low[u], high[u] = 0, 0xFFFF
        elif thickness[u] > 0:
            low[u] = min(max((curtain[u] - thickness[u]) / unit, 0), 0xFFFF)
            high[u] = min((curtain[u] + thickness[u]) / unit + 1, 0xFFFF)
    near, count = np.zeros((height, (width + 7) // 8 * 8), np.uint8), 0
    for v in range(height):
        for u in range(width):
            near[v, u] = (values[v, u] >= low[u]) & (values[v, u] <= high[u])
            count += near[v, u]

    # Eight flags are read as one integer, so that the loop skips eight distant pixels at once.
    points, count, eights = np.empty((count, 4), np.float32), 0, near.view(np.uint64)
    for v in range(height):
        for run in range(eights.shape[1]):
            for u in range(8 * run, 8 * run + 8 * (eights[v, run] != 0)):
                if not near[v, u]:
                    continue
                x, intensity = curtain[u], 0
                # The error and the thickness are measured along x. Along the ray, their ratio is
                # the same.
                error = abs(values[v, u] * unit - x)
                if 0 < values[v, u] <= largest and error < thickness[u]:
                    intensity = int(255 * (1 - error / thickness[u]))
                if intensity >= least and -_REACH <= -x * downward[v] <= top:
                    points[count, 0], points[count, 1] = x, -x * rightward[u]
                    points[count, 2], points[count, 3] = -x * downward[v], intensity / 255
                    count += 1
    return points[:count]
