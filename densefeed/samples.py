"""The types that carry a sample from its files to a batch. Their arrays are read-only."""

import hashlib
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np
from numpy.random.bit_generator import ISeedSequence
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Batch: TypeAlias = dict[str, Any]

IGNORE = 255
"""The class label of a pixel or point that has none."""

MOST_CLASSES = 65535

EMBEDDED_LABELS = "embedded_labels"
"""A role that marks a test record whose labels are inside its input file, as in a point cloud."""

UNKNOWN_FLOW = 1e9
"""A flow vector is unknown where a component is NaN or exceeds this, as in .flo files."""


def ignore_for(classes: int) -> int:
    """The label of an unlabelled pixel, given the number of classes: 255, or 65535 for uint16."""
    return IGNORE if classes <= IGNORE else MOST_CLASSES


def read_only(array: Any, dtype: type | None = None) -> Array:
    """A read-only, contiguous array. No step can change it, and kernels compile for one layout."""
    view: Array = np.ascontiguousarray(array, dtype).view()
    view.setflags(write=False)
    return view


def is_rgb8(frame: Array) -> bool:
    """Whether a frame [H,W,C] is 8-bit RGB. Any other kind of frame is rendered as float32."""
    return frame.shape[2:] == (3,) and frame.dtype.type is np.uint8


class Record(NamedTuple):
    """Where one sample's files are.

    Attributes:
        id: The sample's name. It is unique among the labelled samples, and among the test samples.
        files: Each file's role and its path, relative to `root`.
        split: "train" or "val" where the dataset's lists say so, "test" for the test set,
            and "" to leave it to the seeded split.
        scene: Samples of one scene stay on one side of a seeded split. "" means no shared scene.
        root: The dataset's folder; the index fills it in.
    """

    id: str
    files: dict[str, str]
    split: str = ""
    scene: str = ""
    root: str = ""

    def path(self, role: str) -> str:
        return os.path.join(self.root, self.files[role])


class _NoSeed(ISeedSequence):
    """A dummy seed for a generator whose state is set later. Mixing a real seed is far slower."""

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Array:
        return np.zeros(n_words, dtype)


_NO_SEED: Any = _NoSeed()


class Draws:
    """The random numbers of one training view, fixed by the seed, epoch, position and view.

    Attributes:
        epoch: The training epoch, which decides whether a scheduled step acts.
        partner: Makes the plan of another training sample, for a step that mixes two samples.
        step: The position in the chain of the step that is drawing now.
        stop: For a partner, the position of the mixing step. Its chain ends before that step.
        wanted: With class-balanced sampling, the class that the sample was chosen for, and the
            number of that class's pixels that a crop must exceed.
    """

    sample_id = ""
    partner: Callable[["Draws", np.random.Generator], Any] | None = None
    step = 0
    stop: int | None = None
    wanted: tuple[int, int] | None = None

    def __init__(self, seed: int, epoch: int, position: int, view: int = 0) -> None:
        self.epoch = epoch
        self.view, self._key = view, f"{seed}/{epoch}/{position}/{view}/"
        self._bits = np.random.PCG64(_NO_SEED)
        self._generator = np.random.Generator(self._bits)

    def for_partner(self, sample_id: str, rng: np.random.Generator) -> "Draws":
        """Separate draws for the partner sample that the current step mixes into this one."""
        draws = Draws(int(rng.integers(1 << 62)), 0, 0, self.view)
        draws.sample_id, draws.partner, draws.stop = sample_id, self.partner, self.step
        draws.epoch = self.epoch
        return draws

    def generator(self, stream: str) -> np.random.Generator:
        """The generator at the start of the named stream, valid until the next call.

        Each step has a separate stream, so removing one step does not change the others' draws.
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


class FurtherMap(NamedTuple):
    """One of the maps in `dataset.maps`, such as a depth map, for one sample.

    Attributes:
        values: [H,W] or [C,H,W], on frame 1's grid.
        fill: The value for "unknown". It is never interpolated with other values.
        instances: Whether the positive values other than `fill` are the ids of objects.
    """

    values: Array
    fill: float
    bilinear: bool = False
    instances: bool = False

    def apart(self, others: Array) -> Array:
        """A second image's map `others`, with its instance ids shifted past those of this map."""
        if not self.instances:
            return others
        highest = max(self.values.max(), self.fill, 0)
        return np.where((others > 0) & (others != self.fill), others + highest, others)


@dataclass(slots=True)
class ImageSample:
    """One or more frames of equal size, and `further` maps by name.

    A frame is uint8 RGB [H,W,3], or else [H,W,C] of stored values, with NaN where there is no data.
    """

    frames: tuple[Array, ...]
    further: Mapping[str, FurtherMap] = field(default_factory=dict, kw_only=True)

    fills: ClassVar[dict[str, float]] = {}
    """The fields that are maps [H,W,...] on frame 1, each with its value for "unknown". Geometric
    steps resample them by the nearest pixel. Each may be None."""

    def maps(self) -> dict[str, tuple[Array, float]]:
        """The maps that this sample has, each with its fill."""
        named = ((name, getattr(self, name), fill) for name, fill in self.fills.items())
        return {name: (values, fill) for name, values, fill in named if values is not None}

    @property
    def size(self) -> tuple[int, int]:
        height, width = self.frames[0].shape[:2]
        return height, width

    def gaps(self, frame: int = 0) -> Array | None:
        """bool [H,W]: a frame's pixels with no data. None if it cannot have any."""
        values = self.frames[frame]
        return np.asarray(~np.isfinite(values).all(2)) if values.dtype.kind == "f" else None


@dataclass(slots=True)
class FlowSample(ImageSample):
    """Two frames, or the frames of a clip, and the motion between them.

    Attributes:
        flow: float32 [H,W,2] in pixels on frame 1's grid, u right and v down; see `UNKNOWN_FLOW`.
            None in an unlabelled test set.
        sparse: Whether known pixels are scattered, so that they must not be interpolated.
        occluded: uint8 [H,W], non-zero where frame 1's pixel is hidden in frame 2.
        other_pairs: The labels of every pair but frames 1 and 2, by the positions of its frames.
            (1, 0) is the backward flow. Each has the fields `flow` and `occluded`, on the grid
            of the frame that it starts from.
    """

    flow: Array | None = None
    sparse: bool = False
    occluded: Array | None = None
    other_pairs: Mapping[tuple[int, int], dict[str, Any]] = field(
        default_factory=dict, kw_only=True
    )

    fills: ClassVar[dict[str, float]] = {"occluded": 0}

    def pair(self, first: int, second: int) -> "FlowSample":
        """The two frames at these positions, with the labels that lead from one to the other."""
        labels = self.other_pairs.get((first, second), {})
        if (first, second) == (0, 1):
            labels = {"flow": self.flow, "occluded": self.occluded}
        return FlowSample((self.frames[first], self.frames[second]), sparse=self.sparse, **labels)


@dataclass(slots=True)
class SegmentationSample(ImageSample):
    """One frame and its label.

    Attributes:
        label: uint8 [H,W], classes from 0 or `IGNORE`. None if the sample is unlabelled.
        no_data: uint8 [H,W], 1 where an 8-bit RGB frame has no data, since that cannot hold NaN.
    """

    label: Array | None = None
    no_data: Array | None = field(default=None, kw_only=True)

    fills: ClassVar[dict[str, float]] = {"label": IGNORE, "no_data": 0}

    def gaps(self, frame: int = 0) -> Array | None:
        return ImageSample.gaps(self, frame) if self.no_data is None else self.no_data != 0

    @property
    def ignore(self) -> int:
        return int(self.fills["label"])


@dataclass(slots=True)
class ManyClassSample(SegmentationSample):
    """A sample of a dataset with over 255 classes. Its `label` is uint16, with 65535 for none."""

    fills: ClassVar[dict[str, float]] = {"label": MOST_CLASSES, "no_data": 0}


@dataclass(slots=True)
class LidarSample:
    """A cloud and its labels, in metres, in the sensor's frame: x forward, y left, z up.

    Attributes:
        points: float32 [N,C]: x, y, z and further features. It may hold NaN.
        boxes: float64 [G,7]: x, y, z of the centre, l, w, h, and yaw counter-clockwise from +x.
            None in an unlabelled test set, and in a dataset that has no boxes.
        classes: int64 [G], from 1. Class 0 is an object of an unwanted class: an obstacle.
        difficulty: int64 [G]: KITTI's 0 (easy) to 2 (hard), or -1 for one that is not scored.
        point_labels: uint8 [N], classes from 0 or `IGNORE`, where the dataset has them.
        ground: float64 [4]: the road's plane, ax + by + cz + d = 0.
        camera: float64 [3,4,4]: KITTI's P2, R0_rect and Tr_velo_to_cam.
        image_size: The height and width of that camera's image.
        id: The record's id. Some batch formats store it under a key that their library expects.
        void: Whether the sample must be left out of losses and scores, even as background.
        velocities: float64 [G,2]: each box's velocity along x and y in m/s; NaN where unknown.
            None in a dataset that has no velocities.
        box_points: int [G]: the number of points in each box, if the dataset provides it.
        scan_points: The number of points in the newest scan. In a cloud that joins several scans,
            these points come first.
        own_points: If set, only the first `own_points` points have labels and get predictions.
        origin: int64 [3]: what was subtracted from the file's coordinates, in points and boxes.
            None for a plain array that is read unchanged.
        field_origin: int64 [C-3]: what was subtracted from each further feature, such as a time.
    """

    points: Array
    boxes: Array | None = None
    classes: Array | None = None
    difficulty: Array | None = None
    point_labels: Array | None = None
    ground: Array | None = None
    camera: Array | None = None
    image_size: tuple[int, int] | None = None
    id: str = ""
    void: bool = False
    velocities: Array | None = None
    box_points: Array | None = None
    scan_points: int | None = None
    origin: Array | None = None
    field_origin: Array | None = None
    own_points: int | None = None
