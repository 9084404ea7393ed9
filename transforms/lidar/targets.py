"""The interface shared by anchor targets and centre targets."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple, Protocol, TypeAlias

from numpy.typing import DTypeLike

from densefeed.errors import ConfigError
from densefeed.samples import Array
from densefeed.transforms.lidar.voxels import Voxelizer

Outputs: TypeAlias = Callable[[str, Sequence[int], DTypeLike], Array]
"""Takes a batch key, a shape and a dtype, and returns uninitialised memory for one sample."""


class Objects(NamedTuple):
    """The ground-truth objects of one scan.

    Attributes:
        boxes: float64 [G,7].
        traits: [G], as `Scene.traits`.
        num_classes: The number of classes in the run, whichever of them this scan has.
        void: Whether the scan is a filler, whose targets are all ignored.
    """

    boxes: Array
    traits: Array
    num_classes: int
    void: bool = False


class TargetMap(Protocol):
    """The targets for one voxel grid."""

    def write(self, objects: Objects | None, coords: Array, out: Outputs) -> None:
        """Write one scan's targets. `objects` is None in the test set; `coords` are voxel cells."""


class Targets(ABC):
    """The settings of a method that turns boxes into training targets for a detector."""

    stride: int
    classes_setting: ClassVar[str]
    """The field that names `classes`."""

    @property
    @abstractmethod
    def classes(self) -> tuple[str, ...]:
        """The classes that these targets require, in order. It is empty if any classes will do."""

    @abstractmethod
    def over(self, voxels: Voxelizer, second: bool = False) -> TargetMap:
        """Build the targets for this voxel grid. With `second`, they are in SECOND's format."""

    def map_size(self, voxels: Voxelizer) -> tuple[int, int]:
        """The rows (y) and columns (x) of the map that the head outputs."""
        x, y, _ = voxels.grid
        if x % self.stride or y % self.stride:
            raise ConfigError(
                f"targets.stride is {self.stride}, which does not divide the voxel grid of {x} x"
                f" {y} cells. Change it, or voxels.range or voxels.size."
            )
        return y // self.stride, x // self.stride
