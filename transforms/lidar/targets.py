"""What every kind of a detector's targets has in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple, Protocol, TypeAlias

from numpy.typing import DTypeLike

from densefeed.errors import ConfigError
from densefeed.samples import Array
from densefeed.transforms.lidar.voxels import Voxelizer

Outputs: TypeAlias = Callable[[str, Sequence[int], DTypeLike], Array]
"""Gives a sample's uninitialised share of a batch key, from the key, its shape and its dtype."""


class Objects(NamedTuple):
    """What a detector should find in one scan.

    Attributes:
        boxes: float64 [G,7].
        traits: [G], as `Scene.traits`.
        num_classes: Of the run, whether or not this scan has them.
        void: Whether nothing may be learnt from the scan.
    """

    boxes: Array
    traits: Array
    num_classes: int
    void: bool = False


class TargetMap(Protocol):
    """Targets, laid over one voxel grid."""

    def write(self, objects: Objects | None, coords: Array, out: Outputs) -> None:
        """One scan's batch keys. `objects` is None in the test set; `coords` are its voxels'."""


class Targets(ABC):
    """The settings of one way to turn boxes into what a detector's head should output."""

    stride: int
    classes_setting: ClassVar[str]
    """The field that names `classes`."""

    @property
    @abstractmethod
    def classes(self) -> tuple[str, ...]:
        """The classes that these targets fix, in order; none if they suit any."""

    @abstractmethod
    def over(self, voxels: Voxelizer, second: bool = False) -> TargetMap:
        """With `second`, for batches in SECOND's format."""

    def map_size(self, voxels: Voxelizer) -> tuple[int, int]:
        """The rows (y) and columns (x) of the map that the head outputs."""
        x, y, _ = voxels.grid
        if x % self.stride or y % self.stride:
            raise ConfigError(
                f"targets.stride is {self.stride}, which does not divide the voxel grid of {x} x"
                f" {y} cells. Change it, or voxels.range or voxels.size."
            )
        return y // self.stride, x // self.stride
