"""What LiDAR steps act on."""

from dataclasses import dataclass, field
from typing import Annotated

import numpy as np

from densefeed.compiled import brief_kernel, kernel
from densefeed.samples import IGNORE, Array, LidarSample
from densefeed.settings import Expect
from densefeed.transforms.kernels.copying import copy_values
from densefeed.transforms.lidar.boxes import columns_of, find_owners, transform_boxes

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

_ROWS = 512  # few enough to stay in the first cache

IDENTITY = np.eye(4)
IDENTITY.flags.writeable = False


@dataclass(frozen=True)
class ObjectDatabase:
    """The training split's objects, each where it stood in its own scan.

    Attributes:
        points: Read-only float32 [P,C]: every object's points, one object after another.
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
        self._unseen: Array | None = None  # the points, writable, while nobody else holds them
        self.points = sample.points
        self.order: Array = np.arange(len(sample.points), dtype=np.int32)
        self.boxes = np.empty((0, 7)) if sample.boxes is None else sample.boxes
        self.traits = np.zeros(len(self._boxes), BOX_TRAITS)
        self.traits["classes"] = 1 if sample.classes is None else sample.classes
        self.traits["difficulty"] = 0 if sample.difficulty is None else sample.difficulty
        self.traits["importance"] = 1
        self.matrix: Array = IDENTITY
        self.point_labels = sample.point_labels
        if label_points and sample.boxes is not None:
            self.point_labels = self._labels_from_boxes()

    @property
    def points(self) -> Array:
        """Read-only float32 [N,C]. It may be replaced by an array with the same rows, or more."""
        points, self._unseen = self._moved_points(), None
        return points

    @points.setter
    def points(self, points: Array) -> None:
        self._points = read_only(points, np.float32)
        self._points_due = IDENTITY
        self._owners: Array | None = None
        self._unseen = None

    def adopt(self, points: Array) -> None:
        """Replace `points` by a new C-contiguous float32 array, which the caller then lets go."""
        self.points, self._unseen = points, points

    def points_to_change(self) -> Array:
        """`points`, to be changed in place at once. What `points` gave earlier stays as it was."""
        points = self._moved_points()
        own = points.copy() if self._unseen is None else self._unseen
        self.adopt(own)
        return own

    def _moved_points(self) -> Array:
        if self._points_due is not IDENTITY:
            every, columns = np.arange(len(self._points), dtype=np.int32), columns_of(self._points)
            self.adopt(_gather(self._points, every, self._points_due, columns)[0])
        return self._points

    @property
    def boxes(self) -> Array:
        """float64 [G,7], obstacles included."""
        if self._boxes_due is not IDENTITY:
            self.boxes = transform_boxes(self._boxes, self._boxes_due)
        return self._boxes

    @boxes.setter
    def boxes(self, boxes: Array) -> None:
        self._boxes = np.array(boxes, np.float64, order="C")
        self._boxes_due, self._owners = IDENTITY, None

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
        """Move all by a [4,4] matrix that turns about z, mirrors x or y, scales or shifts."""
        before, self.matrix = self.matrix, matrix.dot(self.matrix)
        self._points_due = (
            self.matrix if self._points_due is before else matrix.dot(self._points_due)
        )
        self._boxes_due = self.matrix if self._boxes_due is before else matrix.dot(self._boxes_due)

    def keep_boxes(self, kept: Array) -> None:
        """Leave only the boxes where bool [G] `kept` is true. Their points stay."""
        self.boxes, self.traits = self.boxes.compress(kept, 0), self.traits.compress(kept)

    def cloud(self) -> tuple[Array, Array]:
        """The finite points in order, float32 [M,C], and the int32 [M] rows that they are."""
        order = np.ascontiguousarray(self.order, np.int32)
        matrix, columns = self._points_due.copy(), columns_of(self._points)
        cloud, finite = _gather(self._points, order, matrix, columns)
        if not finite:
            kept = np.isfinite(cloud).all(1)
            cloud, order = cloud[kept], order[kept]
        return read_only(cloud, np.float32), order

    def _labels_from_boxes(self) -> Array:
        if self.sample.void:
            return np.full(len(self._points), IGNORE, np.uint8)
        wanted = self.traits["classes"] > 0
        by_owner = np.append(self.traits["classes"][wanted], 0).astype(np.uint8)
        return np.asarray(by_owner[find_owners(self._points, self._boxes[wanted])])


@brief_kernel
def inside(rows: Array, bounds: Bounds, axes: int) -> Array:
    """bool [N]: which rows lie strictly within the bounds, along x and y, or x, y and z."""
    within = np.ones(len(rows), np.bool_)
    for axis in range(axes):
        for i in range(len(rows)):
            within[i] &= (rows[i, axis] > bounds[axis]) & (rows[i, axis] < bounds[3 + axis])
    return within


def read_only(array: Array, dtype: type) -> Array:
    """`array` in the one form that the kernels are compiled for."""
    view: Array = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view


@kernel
def _gather(
    points: Array, order: Array, matrix: Array, columns: tuple[int, ...]
) -> tuple[Array, bool]:
    """The rows `order` of `points`, moved by `matrix`, and whether all their values are finite."""
    highest, width = np.uint32(0), len(columns)
    for n in range(len(order)):
        highest = max(highest, np.uint32(order[n]))
    if len(order) and highest >= len(points):
        raise IndexError("a scene's order names a row that its points do not have")
    cloud, block = np.empty((len(order), width), np.float32), np.empty(_ROWS * width, np.float32)
    values, rounded, faults = cloud.reshape(-1), matrix.astype(np.float32), False
    (a, b, c, d), (e, f, g, h), (i, j, k, m) = rounded[0], rounded[1], rounded[2]
    for first in range(0, len(order), _ROWS):
        rows, part = order[first : first + _ROWS], values[first * width :]
        for n in range(len(rows)):
            copy_values(points, np.int64(rows[n]) * width, block, n * width, width)
        for n in range(len(rows)):  # apart from the gathering, so that it is vectorised
            x, y, z = block[n * width], block[n * width + 1], block[n * width + 2]
            part[n * width] = a * x + b * y + c * z + d
            part[n * width + 1] = e * x + f * y + g * z + h
            part[n * width + 2] = i * x + j * y + k * z + m
            for feature in range(3, width):
                part[n * width + feature] = block[n * width + feature]
        for n in range(len(rows) * width):
            faults |= not abs(part[n]) < np.float32(np.inf)
    return cloud, not faults
