"""The typed records that travel from a dataset's files to a batch. Their arrays are read-only."""

import hashlib
import os
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Batch: TypeAlias = dict[str, Any]

IGNORE = 255
"""The class label of a pixel or point that has none."""

UNKNOWN_FLOW = 1e9
"""A flow vector is unknown where a component is NaN or exceeds this, as in .flo files."""


class Record(NamedTuple):
    """Where one sample's files are.

    Attributes:
        id: Its name, unique among the labelled samples, and among the test samples.
        files: Each file's role and its path, relative to `root`.
        split: "train" or "val" where the dataset's own lists say so, "test" for the unlabelled
            set, and "" to leave it to the seeded split.
        scene: Samples of one scene stay on one side of a seeded split. "" stands alone.
        root: The dataset's folder; the index fills it in.
    """

    id: str
    files: dict[str, str]
    split: str = ""
    scene: str = ""
    root: str = ""

    def path(self, role: str) -> str:
        return os.path.join(self.root, self.files[role])


class Draws:
    """The randomness of one view of one training sample: a function of the arguments alone."""

    def __init__(self, seed: int, epoch: int, position: int, view: int = 0) -> None:
        self._key = f"{seed}/{epoch}/{position}/{view}/"
        self._bits = np.random.PCG64(0)
        self._generator = np.random.Generator(self._bits)

    def generator(self, stream: str) -> np.random.Generator:
        """The generator at the start of the named stream, valid until the next call.

        Each step has its own stream, so ablating one leaves the draws of the others as they were.
        """
        digest = hashlib.blake2b((self._key + stream).encode(), digest_size=32).digest()
        state = {"state": int.from_bytes(digest[:16]), "inc": int.from_bytes(digest[16:]) | 1}
        self._bits.state = {
            "bit_generator": "PCG64",
            "state": state,  # type: ignore[typeddict-item]
            "has_uint32": 0,
            "uinteger": 0,
        }
        return self._generator


@dataclass(slots=True)
class ImageSample:
    """One or more frames of equal size, each uint8 RGB [H,W,3]."""

    frames: tuple[Array, ...]

    @property
    def size(self) -> tuple[int, int]:
        height, width = self.frames[0].shape[:2]
        return height, width


@dataclass(slots=True)
class FlowSample(ImageSample):
    """Two frames and the motion between them.

    Attributes:
        flow: float32 [H,W,2] in pixels on frame 1's grid, u right and v down; see `UNKNOWN_FLOW`.
            None in the test set.
        sparse: Whether known pixels are scattered, so that they must not be interpolated.
        occluded: uint8 [H,W], non-zero where frame 1's pixel is hidden in frame 2.
    """

    flow: Array | None = None
    sparse: bool = False
    occluded: Array | None = None


@dataclass(slots=True)
class SegmentationSample(ImageSample):
    """One frame and its `label`: uint8 [H,W], classes from 0 or `IGNORE`. None if unlabelled."""

    label: Array | None = None
