"""Groups points into voxels as spconv does, and maps values between points and voxels."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from densefeed.compiled import kernel
from densefeed.errors import ConfigError
from densefeed.samples import IGNORE, Array, Batch
from densefeed.settings import Count, Positive, SettingError, check_fields
from densefeed.transforms.lidar.boxes import columns_of
from densefeed.transforms.lidar.grouping import CELL_BITS, group, locate
from densefeed.transforms.lidar.scene import Bounds, as_cloud
from densefeed.transforms.lidar.streaming import fill_voxels

_MOST_CELLS = 1 << CELL_BITS
_MOST_SLOTS = 1 << 28
LabelRule: TypeAlias = Literal["first", "majority"]


class Grouping(NamedTuple):
    """Which points of a cloud each voxel holds.

    Attributes:
        members: uint32 [M,2]: the row of each kept point, and its flat index in the [V,T] voxel
            slots. They are sorted by that index.
        coords: int32 [V,3]: each voxel's cell as z, y, x, in order of first appearance.
        counts: int32 [V]: the number of points that each voxel keeps.
    """

    members: Array
    coords: Array
    counts: Array


@dataclass
class Voxelizer:
    """Groups points by the cells of a grid.

    Attributes:
        size: A cell's x, y and z, in metres.
        range: The grid's lowest and highest corner.
        points_per_voxel: A voxel keeps its first points, up to this many.
        max_voxels: The limit in training. Once it is reached, points still join existing voxels.
        max_voxels_eval: The limit in validation and test. None means `max_voxels`.
        padded: Whether a batch has a row of `max_voxels` for each sample, for `DataParallel`.
    """

    size: tuple[Positive, Positive, Positive] = (0.05, 0.05, 0.1)
    range: Bounds = (0.0, -40.0, -3.0, 70.4, 40.0, 1.0)
    points_per_voxel: Count = 5
    max_voxels: Count = 17000
    max_voxels_eval: Count | None = None
    padded: bool = False

    def __post_init__(self) -> None:
        check_fields(self)
        cells = np.subtract(self.range[3:], self.range[:3]) / self.size
        if not all(abs(n - np.rint(n)) < 0.01 and 0.5 < n <= _MOST_CELLS for n in cells):
            raise SettingError(
                "Voxelizer",
                "size",
                f"is {list(self.size)}, which cuts the range {list(self.range)} into"
                f" {' x '.join(f'{n:g}' for n in cells)} cells. Choose the two so that each is a"
                f" whole number from 1 to {_MOST_CELLS:,}.",
            )
        if (slots := self.points_per_voxel * max(self.max_voxels, self.limit(False))) > _MOST_SLOTS:
            problem = f"times points_per_voxel is {slots:,}, over the limit of {_MOST_SLOTS:,}."
            raise SettingError("Voxelizer", "max_voxels", problem)
        self._geometry = np.array([self.range[:3], self.size, cells.round()], np.float32)

    @property
    def grid(self) -> tuple[int, int, int]:
        """The number of cells along x, y and z."""
        x, y, z = map(int, self._geometry[2])
        return x, y, z

    def limit(self, training: bool) -> int:
        """The most voxels that a sample may have."""
        return self.max_voxels if training else self.max_voxels_eval or self.max_voxels

    def group(self, points: Array, training: bool = False) -> Grouping:
        """Assign [N,C] points to voxels, without copying them."""
        points = as_cloud(points)
        depth, limit, columns = self.points_per_voxel, self.limit(training), columns_of(points)
        return Grouping(*group(points, self._geometry, depth, limit, _hash_table(points), columns))

    def locate(self, points: Array, count: int) -> Array:
        """int64 [N]: each point's voxel, even a full one, or -1 if not among the first `count`."""
        points = as_cloud(points)
        return locate(points, self._geometry, count, _hash_table(points), columns_of(points))

    def to_points(self, batch: Batch, values: torch.Tensor) -> torch.Tensor:
        """Map voxel values [V,...] to points [N,...], as `_spread` describes."""
        if "point_voxels" not in batch:
            raise ConfigError("The batch has no point_voxels. Set voxel_labels=first or majority.")
        values, lead = torch.as_tensor(values), batch["voxels"].shape[:-2]
        if values.shape[: len(lead)] != lead:
            raise ConfigError(
                f"The values have shape {list(values.shape)}, but must start with {list(lead)}:"
                " one for each voxel of the batch."
            )
        return _spread(batch, values.flatten(0, len(lead) - 1))

    def __call__(self, points: Array, training: bool = False) -> tuple[Array, Array, Array]:
        """Voxels float32 [V,T,C], their cells int32 [V,3] as z, y, x, and counts int32 [V]."""
        points = as_cloud(points)
        grouping = self.group(points, training)
        shape = (len(grouping.counts), self.points_per_voxel, points.shape[1])
        voxels, columns = np.empty(shape, np.float32), columns_of(points)
        fill_voxels(points, grouping.members, voxels, columns)
        return voxels, grouping.coords, grouping.counts


def _hash_table(points: Array) -> Array:
    rows = len(points)
    return np.empty(1 << (2 * rows).bit_length(), np.uint16 if rows < 1 << 15 else np.uint32)


def voxel_labels(rule: LabelRule, voxels: Array, labels: Array, count: int) -> Array:
    """uint8 [count], from each point's voxel (int64 [N], or -1) and its label (uint8 [N])."""
    if rule == "majority":
        return _most_common(voxels, labels, np.argsort(labels, kind="stable"), count)
    return _first(voxels, labels, count)


@kernel
def _first(voxels: Array, labels: Array, count: int) -> Array:
    chosen = np.empty(count + 1, np.uint8)  # The extra entry takes the writes to voxel -1.
    for i in range(len(voxels) - 1, -1, -1):
        chosen[voxels[i]] = labels[i]
    return chosen[:count]


@kernel
def _most_common(voxels: Array, labels: Array, by_label: Array, count: int) -> Array:
    """Find each voxel's most common label. Labels are visited in order, so the lowest wins ties."""
    chosen, counted = np.full(count + 1, IGNORE, np.uint8), np.zeros(count + 1, np.uint8)
    votes, most = np.zeros(count + 1, np.int32), np.zeros(count + 1, np.int32)
    for i in by_label:
        voxel, label = voxels[i], labels[i]
        votes[voxel] = votes[voxel] + 1 if counted[voxel] == label else 1
        counted[voxel] = label
        if votes[voxel] > most[voxel]:
            most[voxel], chosen[voxel] = votes[voxel], label
    return chosen[:count]


def _spread(batch: Batch, values: Tensor) -> Tensor:
    """Map voxel values [V,...] to points [N,...].

    A point with no voxel takes the value of the nearest point that has one, or zero if its sample
    has no voxels.
    """
    voxels = batch["point_voxels"]
    if (voxels < 0).any():
        rows, points = voxels.cpu().numpy().copy(), batch["points"][:, :4].cpu().numpy()
        for sample in np.unique(points[rows < 0, 0]):
            own = points[:, 0] == sample
            known, lost = own & (rows >= 0), own & (rows < 0)
            if known.any():
                rows[lost] = rows[known][KDTree(points[known, 1:]).query(points[lost, 1:])[1]]
        voxels = torch.from_numpy(rows)
        values = torch.cat([values, values.new_zeros(1, *values.shape[1:])])
    return values[voxels.to(values.device)]
