"""`Scene`, the plan that LiDAR steps edit, and the database of objects to paste."""

import functools
import math
from dataclasses import dataclass, field
from typing import Annotated

import numpy as np

from densefeed.compiled import brief_kernel
from densefeed.errors import ConfigError
from densefeed.samples import IGNORE, Array, LidarSample, read_only
from densefeed.settings import Expect
from densefeed.transforms.lidar.boxes import columns_of, find_owners, transform_boxes
from densefeed.transforms.lidar.point_rows import gather
from densefeed.transforms.step import Plan

Bounds = Annotated[
    tuple[float, float, float, float, float, float],
    Expect(
        "[x,y,z,x,y,z] in metres, the lowest corner and then the highest: [0,-40,-3,70.4,40,1]",
        lambda ends: all(low < high for low, high in zip(ends[:3], ends[3:], strict=True)),
    ),
]

PitchRange = Annotated[
    tuple[float, float],
    Expect("[low,high] with -90 <= low < high <= 90", lambda ends: -90 <= ends[0] < ends[1] <= 90),
]

BOX_TRAITS = np.dtype(
    [
        ("classes", np.int64),
        ("difficulty", np.int64),
        ("importance", np.float32),
        ("pasted", bool),
        ("velocity", np.float64, (2,)),
    ],
    align=True,
)

IDENTITY = np.eye(4)
IDENTITY.flags.writeable = False
_ROUNDING = 1e-5  # The relative rounding error allowed for a matrix that was computed in float32.


@dataclass(frozen=True)
class ObjectDatabase:
    """The training split's objects, each at the position that it had in its scan.

    Attributes:
        points: Read-only float32 [P,C]: every object's points, one object after another.
        spans: int64 [K,2]: each object's start and stop row in `points`.
        boxes: float64 [K,7].
        classes: int64 [K], from 1.
        difficulty: int64 [K].
        velocities: float64 [K,2], where the dataset has them.
    """

    points: Array
    spans: Array
    boxes: Array
    classes: Array
    difficulty: Array
    velocities: Array | None = None
    _pools: dict[object, Array] = field(default_factory=dict, init=False, repr=False)

    @functools.cached_property
    def traits(self) -> Array:
        """[K]: the entry that each object gets in `Scene.traits` when it is pasted."""
        traits = np.zeros(len(self.classes), BOX_TRAITS)
        traits["classes"], traits["difficulty"] = self.classes, self.difficulty
        traits["velocity"] = np.nan if self.velocities is None else self.velocities
        traits["importance"], traits["pasted"] = 1, True
        return traits

    def pool(self, number: int, min_points: int, skip_difficulty: tuple[int, ...]) -> Array:
        """int64: the indices of the objects of one class that may be pasted."""
        key = (number, min_points, skip_difficulty)
        if key not in self._pools:
            fit = (self.classes == number) & (self.spans[:, 1] - self.spans[:, 0] >= min_points)
            self._pools[key] = np.flatnonzero(fit & ~np.isin(self.difficulty, skip_difficulty))
        return self._pools[key]


class Scene(Plan):
    """One view of a `LidarSample`, with the changes that the steps have made so far.

    Steps never remove or reorder rows of `points`. They change `order`, so each label stays with
    its point. Matrices are multiplied together, and applied only when the points or boxes are next
    read. The setters check their values, because the kernels do not.

    Attributes:
        point_labels: uint8 [N], one for each row of `points`, or None.
        traits: A structured array with each box's `classes`, `difficulty`, `importance`, `pasted`
            and `velocity`.
        matrix: float64 [4,4]: the product of all transforms of the whole scene.
        bounds: The range that the model sees, if one is set.
    """

    def __init__(
        self,
        sample: LidarSample,
        class_names: tuple[str, ...] = (),
        *,
        bounds: Bounds | None = None,
        database: ObjectDatabase | None = None,
        label_points: bool = False,
    ) -> None:
        """`label_points` gives each point its box's class, or 0, if the sample has boxes."""
        self.sample, self.class_names, self.params = sample, class_names, {}
        self.bounds, self.database = bounds, database
        # A writable reference to the points, kept only until they are handed out.
        self._unseen: Array | None = None
        self._hold(sample.points)
        self._order = _row_numbers(len(sample.points))
        boxes = np.empty((0, 7)) if sample.boxes is None else sample.boxes
        self.traits = np.zeros(len(boxes), BOX_TRAITS)
        self.boxes = boxes
        self.traits["classes"] = 1 if sample.classes is None else sample.classes
        self.traits["difficulty"] = 0 if sample.difficulty is None else sample.difficulty
        self.traits["importance"] = 1
        self.traits["velocity"] = np.nan if sample.velocities is None else sample.velocities
        self.matrix: Array = IDENTITY
        self.point_labels = sample.point_labels
        if label_points and sample.boxes is not None:
            self.point_labels = self._labels_from_boxes()

    @property
    def points(self) -> Array:
        """Read-only float32 [N,C]. It may be replaced by an array with the same rows."""
        points, self._unseen = self._moved_points(), None
        return points

    @points.setter
    def points(self, points: Array) -> None:
        if len(points) != len(self._points):
            raise ConfigError(
                f"A step gave scene.points {len(points):,} rows in place of {len(self._points):,}."
                " Drop points through scene.order, and add them with scene.add_points."
            )
        self._hold(points)

    def add_points(self, points: Array, label: int | Array = IGNORE) -> None:
        """Append [K,C] points, given in the scene's current coordinates.

        If the scene has point labels, `label` gives one class for all of them, or [K] classes.
        """
        old, new = self._moved_points(), as_cloud(points)
        if new.shape[1] != old.shape[1]:
            raise ConfigError(
                f"A step added points of {new.shape[1]} features to a scene with {old.shape[1]}."
            )
        self.adopt(np.concatenate([old, new]))
        self.order = np.concatenate([self._order, np.arange(len(old), len(self._points))])
        if self.point_labels is not None:
            self.point_labels = np.append(self.point_labels, np.full(len(new), label, np.uint8))

    def _hold(self, points: Array) -> None:
        self._points = as_cloud(points)
        self._points_due = IDENTITY
        self._owners: Array | None = None
        self._unseen = None

    def adopt(self, points: Array) -> None:
        """Take over a new C-contiguous float32 array as `points`. The caller must not keep it."""
        self._hold(points)
        self._unseen = points

    def points_to_change(self) -> Array:
        """Return `points` as a writable array, to be changed before the scene is used again.

        Arrays that `points` returned earlier are not affected.
        """
        points = self._moved_points()
        own = points.copy() if self._unseen is None else self._unseen
        self.adopt(own)
        return own

    def _moved_points(self) -> Array:
        if self._points_due is not IDENTITY:
            every, columns = _row_numbers(len(self._points)), columns_of(self._points)
            self.adopt(gather(self._points, every, self._points_due, columns)[0])
        return self._points

    @property
    def order(self) -> Array:
        """int32 [M]: the indices of the remaining rows of `points`, in the batch's order."""
        return self._order

    @order.setter
    def order(self, order: Array) -> None:
        order = np.asarray(order)
        if order.ndim != 1 or (order.size and order.dtype.kind not in "iu"):
            raise ConfigError(
                f"A step set scene.order to {order.dtype} of shape {order.shape}, but it must list"
                " row numbers. With a mask over scene.points, use scene.order[mask[scene.order]]."
            )
        self._order = np.ascontiguousarray(order, np.int32)

    @property
    def boxes(self) -> Array:
        """float64 [G,7], obstacles included. It may be replaced by an array of that shape."""
        if self._boxes_due is not IDENTITY:
            self.adopt_boxes(transform_boxes(self._boxes, self._boxes_due))
        return self._boxes

    @boxes.setter
    def boxes(self, boxes: Array) -> None:
        boxes = np.array(boxes, np.float64, order="C")
        if boxes.shape != (len(self.traits), 7):
            raise ConfigError(
                f"scene.boxes was given the shape {boxes.shape} in place of"
                f" {(len(self.traits), 7)}. Drop boxes with scene.keep_boxes."
            )
        check_boxes(boxes)
        self.adopt_boxes(boxes)

    def adopt_boxes(self, boxes: Array) -> None:
        """Take over a kernel's result as `boxes`, with no copy. Rendering checks the values."""
        self._boxes, self._boxes_due, self._owners = boxes, IDENTITY, None

    @property
    def velocities(self) -> Array | None:
        """float64 [G,2]: each box's velocity along x and y in m/s, NaN if unknown. It may be
        changed in place. It is None for a dataset without velocities."""
        return None if self.sample.velocities is None else self.traits["velocity"]

    @property
    def owners(self) -> Array:
        """int32 [N]: the first box that holds each row of `points`, or -1."""
        points, boxes = self._moved_points(), self.boxes
        if self._owners is None:
            self._owners = find_owners(points, boxes)
        return self._owners

    @owners.setter
    def owners(self, owners: Array) -> None:
        self._owners = owners

    def transform(self, matrix: Array) -> None:
        """Move points and boxes by an affine [4,4] matrix, which must not tilt or shear a box."""
        matrix = _as_motion(matrix)
        boxes = None if _keeps_shapes(matrix) else moved_boxes(self.boxes, matrix)
        before, self.matrix = self.matrix, matrix.dot(self.matrix)
        self._points_due = (
            self.matrix if self._points_due is before else matrix.dot(self._points_due)
        )
        self._boxes_due = self.matrix if self._boxes_due is before else matrix.dot(self._boxes_due)
        if boxes is not None:
            self.boxes = boxes
        if (velocities := self.velocities) is not None:
            velocities[:] = moved_velocities(velocities, matrix)

    def keep_boxes(self, kept: Array) -> None:
        """Keep only the boxes where bool [G] `kept` is true. No points are removed."""
        kept = np.asarray(kept)
        if kept.shape != self.traits.shape or (kept.size and kept.dtype != bool):
            raise ConfigError(
                f"A step gave scene.keep_boxes {kept.dtype} of shape {kept.shape}, but it takes"
                f" one bool for each of the {len(self.traits)} boxes."
            )
        self.traits, self.boxes = self.traits.compress(kept), self.boxes.compress(kept, 0)

    def cloud(self) -> tuple[Array, Array]:
        """Return the finite points in order, float32 [M,C], and their row indices, int32 [M]."""
        order, matrix, columns = self._order, self._points_due.copy(), columns_of(self._points)
        cloud, finite = gather(self._points, order, matrix, columns)
        if not finite:
            kept = np.isfinite(cloud).all(1)
            cloud, order = cloud[kept], order[kept]
        return read_only(cloud, np.float32), order

    def _labels_from_boxes(self) -> Array:
        if self.sample.void:
            return np.full(len(self._points), IGNORE, np.uint8)
        wanted = self.traits["classes"] > 0
        by_owner = np.append(self.traits["classes"][wanted], 0).astype(np.uint8)
        labels = np.asarray(by_owner[find_owners(self._points, self._boxes[wanted])])
        if self.sample.own_points is not None:  # Objects have moved since the earlier scans.
            labels[self.sample.own_points :] = IGNORE
        return labels


@brief_kernel
def _row_numbers(count: int) -> Array:
    """int32 [count]. It is several times faster than `np.arange`, which is not vectorised."""
    numbers = np.empty(count, np.int32)
    for n in range(count):
        numbers[n] = n
    return numbers


def check_boxes(boxes: Array) -> None:
    if (row := _first_unsound(boxes)) >= 0:
        raise ConfigError(
            f"A step made box {row} of scene.boxes {boxes[row].round(3).tolist()}, but a box must"
            " be finite, with l, w and h above 0. Drop boxes with scene.keep_boxes."
        )


@brief_kernel
def _first_unsound(boxes: Array) -> int:
    for row in range(len(boxes)):
        for column in range(7):
            value = np.float32(boxes[row, column])  # The batch holds boxes as float32.
            if not np.isfinite(value) or (3 <= column < 6 and value <= 0):
                return row
    return -1


@brief_kernel
def inside(rows: Array, bounds: Bounds, axes: int) -> Array:
    """bool [N]: which rows lie strictly within the bounds, along x and y, or x, y and z."""
    within = np.ones(len(rows), np.bool_)
    for axis in range(axes):
        for i in range(len(rows)):
            within[i] &= (rows[i, axis] > bounds[axis]) & (rows[i, axis] < bounds[3 + axis])
    return within


def as_cloud(points: Array) -> Array:
    """Read-only float32 [N,3 or more]."""
    cloud = read_only(points, np.float32)
    if cloud.ndim != 2 or cloud.shape[1] < 3:
        raise ConfigError(f"The points have shape {cloud.shape}, but must be [N,3 or more].")
    return cloud


def _as_motion(matrix: Array) -> Array:
    """Return the matrix as float64 [4,4]. It must be finite and affine."""
    matrix = np.array(matrix, np.float64, order="C")
    if matrix.shape == (4, 4) and _is_affine(matrix):
        return matrix
    found = matrix.tolist() if matrix.shape == (4, 4) else f"an array of shape {matrix.shape}"
    raise ConfigError(
        f"A step gave scene.transform {found}, but it takes a finite [4,4] matrix with the shift"
        " in its last column, and 0 0 0 1 as its last row."
    )


@brief_kernel
def _is_affine(matrix: Array) -> bool:
    x, y, z, w = matrix[3]
    return math.isfinite(matrix[:3].sum()) and x * x + y * y + z * z + (w - 1) ** 2 <= _ROUNDING**2


@brief_kernel
def _keeps_shapes(matrix: Array) -> bool:
    """Whether a [4,4] matrix only turns about z, mirrors x or y, scales evenly and shifts."""
    (a, b, c, _), (d, e, f, _), (g, h, scale, _) = matrix[0], matrix[1], matrix[2]
    uneven = min(math.hypot(a - e, b + d), math.hypot(a + e, b - d))
    squares = c * c + f * f + g * g + h * h + uneven**2 + (math.hypot(a, d) - scale) ** 2
    return bool(math.sqrt(squares) < _ROUNDING * scale)


def moved_velocities(velocities: Array, matrix: Array) -> Array:
    """Rotate, mirror and scale float64 [G,2] velocities by a [4,4] matrix, ignoring its shift."""
    return np.asarray(velocities.dot(matrix[:2, :2].T))


def moved_boxes(boxes: Array, matrix: Array) -> Array:
    """Apply a [4,4] matrix to float64 [G,7] boxes, so that each still holds the same points."""
    moved = transform_boxes(boxes, matrix)
    if _keeps_shapes(matrix):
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
