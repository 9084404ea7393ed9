"""Checks the matrices that move a scene, and applies them to boxes and velocities."""

import math

import numpy as np

from densefeed.errors import ConfigError
from densefeed.samples import Array
from densefeed.transforms.lidar.boxes import transform_boxes

_ROUNDING = 1e-5  # The relative rounding error allowed for a matrix that was computed in float32.


def as_motion(matrix: Array) -> Array:
    """Return the matrix as float64 [4,4]. It must be finite and affine."""
    matrix = np.asarray(matrix, np.float64)
    if matrix.shape == (4, 4):
        *upper, x, y, z, w = matrix.ravel().tolist()
        if math.isfinite(sum(upper)) and math.hypot(x, y, z, w - 1) <= _ROUNDING:
            return matrix
    found = matrix.tolist() if matrix.shape == (4, 4) else f"an array of shape {matrix.shape}"
    raise ConfigError(
        f"A step gave scene.transform {found}, but it takes a finite [4,4] matrix with the shift"
        " in its last column, and 0 0 0 1 as its last row."
    )


def keeps_shapes(matrix: Array) -> bool:
    """Whether a [4,4] matrix only turns about z, mirrors x or y, scales evenly and shifts."""
    (a, b, c, _), (d, e, f, _), (g, h, scale, _), _ = matrix.tolist()
    uneven = min(math.hypot(a - e, b + d), math.hypot(a + e, b - d))
    return bool(math.hypot(c, f, g, h, uneven, math.hypot(a, d) - scale) < _ROUNDING * scale)


def moved_velocities(velocities: Array, matrix: Array) -> Array:
    """Rotate, mirror and scale float64 [G,2] velocities by a [4,4] matrix, ignoring its shift."""
    return np.asarray(velocities.dot(matrix[:2, :2].T))


def moved_boxes(boxes: Array, matrix: Array) -> Array:
    """Apply a [4,4] matrix to float64 [G,7] boxes, so that each still holds the same points."""
    moved = transform_boxes(boxes, matrix)
    if keeps_shapes(matrix):
        return moved
    cos, sin, zero = np.cos(boxes[:, 6]), np.sin(boxes[:, 6]), np.zeros(len(boxes))
    axes = np.array([[cos, sin, zero], [-sin, cos, zero], [zero, zero, zero + 1]])
    axes = axes.transpose(2, 0, 1) @ matrix[:3, :3].T  # [G,3,3]: along, across and up
    stretch = np.linalg.norm(axes, axis=2)
    with np.errstate(invalid="ignore"):
        along, across, up = (axes / stretch[..., None]).transpose(1, 0, 2)
    faults = [along[:, 2], across[:, 2], up[:, 0], up[:, 1], (along * across).sum(1)]
    if not (np.abs(faults) < _ROUNDING).all():
        raise ConfigError(
            f"A step gave scene.transform a matrix, {matrix[:3, :3].round(4).tolist()}, that"
            " tilts, shears or flattens the boxes, which have only a yaw. With boxes, turn about z"
            " alone, and scale x and y alike."
        )
    moved[:, 3:6] = boxes[:, 3:6] * stretch
    return moved
