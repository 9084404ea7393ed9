"""What LiDAR steps act on."""

from dataclasses import dataclass, field
from typing import Annotated

import numpy as np

from densefeed.compiled import kernel
from densefeed.samples import IGNORE, Array, LidarSample
from densefeed.settings import Expect
from densefeed.transforms.lidar.boxes import find_owners, transform_boxes

Bounds = Annotated[
    tuple[float, float, float, float, float, float],
    Expect(
        "[x,y,z,x,y,z] in metres, the lowest corner and then the highest: [0,-40,-3,70.4,40,1]",
        lambda ends: all(low < high for low, high in zip(ends[:3], ends[3:], strict=True)),
    ),
]

BOX_TRAITS = np.dtype(
    [("classes", np.int64), ("difficulty", np.int64), ("importance", np.float32), ("pasted", bool)],
    align=True,
)

_IDENTITY = np.eye(4)
_IDENTITY.flags.writeable = False


@dataclass(frozen=True)
class ObjectDatabase:
    """The training split's objects, each where it stood in its own scan.

    Attributes:
        points: float32 [P,C]: every object's points, one object after another.
        spans: int64 [K,2]: the rows of `points` that are each object's: from, to.
        boxes: float64 [K,7].
        classes: int64 [K], from 1.
        difficulty: int64 [K].
    """

    points: Array
    spans: Array
    boxes: Array
    classes: Array
    difficulty: Array
    _pools: dict[object, Array] = field(default_factory=dict, init=False, repr=False)

    def pool(self, number: int, min_points: int, skip_difficulty: tuple[int, ...]) -> Array:
        """int64: the objects of one class that are fit to be pasted."""
        key = (number, min_points, skip_difficulty)
        if key not in self._pools:
            fit = (self.classes == number) & (self.spans[:, 1] - self.spans[:, 0] >= min_points)
            self._pools[key] = np.flatnonzero(fit & ~np.isin(self.difficulty, skip_difficulty))
        return self._pools[key]


class Scene:
    """One view of a `LidarSample`, as the steps so far have left it.

    No step removes or reorders rows of `points`: it changes `order`. So a label stays with its
    point whatever happens. Matrices are multiplied up, and applied when something is next read.

    Attributes:
        order: int32 [M]: the rows of `points` that are left, as the batch will hold them.
        point_labels: uint8 [N], one for each row of `points`, or None.
        traits: One record a box: `classes`, `difficulty`, `importance` and `pasted`.
        matrix: float64 [4,4]: all that has happened to the whole scene.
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
        self.sample, self.class_names = sample, class_names
        self.bounds, self.database = bounds, database
        self.points = sample.points
        self.order: Array = np.arange(len(sample.points), dtype=np.int32)
        self.boxes = np.empty((0, 7)) if sample.boxes is None else sample.boxes
        self.traits = np.zeros(len(self._boxes), BOX_TRAITS)
        self.traits["classes"] = 1 if sample.classes is None else sample.classes
        self.traits["difficulty"] = 0 if sample.difficulty is None else sample.difficulty
        self.traits["importance"] = 1
        self.matrix: Array = _IDENTITY
        self.point_labels = sample.point_labels
        if label_points and sample.boxes is not None:
            self.point_labels = self._labels_from_boxes()

    @property
    def points(self) -> Array:
        """Read-only float32 [N,C]. It may be replaced by an array with the same rows, or more."""
        if self._points_due is not _IDENTITY:
            every = np.arange(len(self._points), dtype=np.int32)
            self.points = _gather(self._points, every, self._points_due, False)[0]
        return self._points

    @points.setter
    def points(self, points: Array) -> None:
        self._points = read_only(points, np.float32)
        self._points_due = _IDENTITY

    @property
    def boxes(self) -> Array:
        """float64 [G,7], obstacles included."""
        if self._boxes_due is not _IDENTITY:
            self.boxes = transform_boxes(self._boxes, self._boxes_due)
        return self._boxes

    @boxes.setter
    def boxes(self, boxes: Array) -> None:
        self._boxes = np.array(boxes, np.float64, order="C")
        self._boxes_due = _IDENTITY

    def transform(self, matrix: Array) -> None:
        """Move all by a [4,4] matrix that turns about z, mirrors x or y, scales or shifts."""
        self.matrix = matrix @ self.matrix
        self._points_due = matrix @ self._points_due
        self._boxes_due = matrix @ self._boxes_due

    def keep_boxes(self, kept: Array) -> None:
        """Leave only the boxes where bool [G] `kept` is true. Their points stay."""
        self.boxes, self.traits = self.boxes[kept], self.traits[kept]

    def cloud(self) -> tuple[Array, Array]:
        """The finite points in order, float32 [M,C], and the int32 [M] rows that they are."""
        order = np.require(self.order, np.int32, "CW")
        cloud, rows = _gather(self._points, order, np.array(self._points_due), True)
        return read_only(cloud, np.float32), rows

    def _labels_from_boxes(self) -> Array:
        if self.sample.void:
            return np.full(len(self._points), IGNORE, np.uint8)
        wanted = self.traits["classes"] > 0
        by_owner = np.append(self.traits["classes"][wanted], 0).astype(np.uint8)
        return np.asarray(by_owner[find_owners(self._points, self._boxes[wanted])])


def inside(places: Array, bounds: Bounds) -> Array:
    """bool [N]: which of the x, y [N,2] or x, y, z [N,3] lie strictly within the bounds."""
    axes = places.shape[1]
    return np.asarray(((places > bounds[:axes]) & (places < bounds[3 : 3 + axes])).all(1))


def read_only(array: Array, dtype: type) -> Array:
    """`array` in the one form that the kernels are compiled for."""
    view: Array = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view


@kernel
def _gather(points: Array, order: Array, matrix: Array, finite: bool) -> tuple[Array, Array]:
    cloud = np.empty((len(order), points.shape[1]), np.float32)
    rows, count = np.empty(len(order), np.int32), 0
    (a, b, c, d), (e, f, g, h), (i, j, k, m) = matrix[0], matrix[1], matrix[2]
    for row in order:
        if not 0 <= row < len(points):
            raise IndexError("a scene's order names a row that its points do not have")
        x, y, z = points[row, 0], points[row, 1], points[row, 2]
        x, y, z = (
            np.float32(a * x + b * y + c * z + d),
            np.float32(e * x + f * y + g * z + h),
            np.float32(i * x + j * y + k * z + m),
        )
        cloud[count, 0], cloud[count, 1], cloud[count, 2] = x, y, z
        zero = (x - x) + (y - y) + (z - z)  # NaN unless all are finite
        for feature in range(3, points.shape[1]):
            value = cloud[count, feature] = points[row, feature]
            zero += value - value
        rows[count] = row
        if zero == 0 or not finite:
            count += 1
    return cloud[:count], rows[:count]
