"""Anchors, their targets, and the decoding of a network's output into boxes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import torch

from densefeed.errors import ConfigError, suggest
from densefeed.samples import Array
from densefeed.settings import Count, Expect, Natural, Positive, SettingError, check_fields
from densefeed.transforms.lidar import matching
from densefeed.transforms.lidar.boxes import second_convention
from densefeed.transforms.lidar.targets import Objects, Outputs, Targets
from densefeed.transforms.lidar.voxels import Voxelizer

SECOND_YAWS = (-math.pi / 2, -math.pi / 2 - 1.57)
"""SECOND's anchor rotations 0 and 1.57 in densefeed's convention: along y, and then along x."""

_MOST_ANCHORS = 1 << 24
_Overlap = Annotated[float, Expect("a number above 0, up to 1", lambda x: 0 < x <= 1)]


@dataclass
class Anchor:
    """The anchors of one class, repeated at every position of the feature map.

    Attributes:
        sizes: The anchor sizes, each as l, w, h in metres.
        z: The height of the anchors' centres.
        matched: An anchor with at least this overlap is positive.
        unmatched: An anchor with less overlap is background. Anchors in between are ignored.
        yaws: The anchor rotations, in radians counter-clockwise from +x.
    """

    sizes: Annotated[
        Sequence[tuple[Positive, Positive, Positive]],
        Expect("a list of [l,w,h] in metres, such as [[3.9,1.6,1.56]]", bool),
    ] = ((3.9, 1.6, 1.56),)
    z: float = -1.0
    matched: _Overlap = 0.6
    unmatched: _Overlap = 0.45
    yaws: Annotated[Sequence[float], Expect("a list of angles in radians", bool)] = SECOND_YAWS

    def __post_init__(self) -> None:
        check_fields(self)
        if self.unmatched > self.matched:
            problem = f"is {self.unmatched}, but must not exceed matched, which is {self.matched}."
            raise SettingError("Anchor", "unmatched", problem)


def _as_anchor(name: str, value: Any) -> Any:
    """Build an `Anchor` from a mapping, which is how the command line adds a class."""
    if not isinstance(value, Mapping):
        return value
    known = [field.name for field in fields(Anchor)]
    try:
        for key in value.keys() - known:
            raise SettingError("Anchor", key, f"is not a setting. {suggest(key, known)}")
        return Anchor(**{key: item for key, item in value.items() if item is not None})
    except SettingError as error:
        field = f"anchors.{name}.{error.field}"
        raise SettingError("AnchorTargets", field, error.problem) from None


@dataclass
class AnchorTargets(Targets):
    """SECOND's target assignment: class by class, on the overlap of axis-aligned rectangles.

    Attributes:
        anchors: Each class's name and its `Anchor`.
        stride: The number of voxel cells, along each axis, per position of the feature map.
        placement: "ends" spreads the positions over the range with both ends included, as SECOND
            does. "centers" puts each position in the middle of its cells, as PointPillars does.
        min_voxels: An anchor over fewer voxels is masked. 0 masks none.
        direction_bins: The number of equal sectors that `dir_targets` sorts a box's yaw into.
        direction_offset: The yaw at which the first sector starts.
    """

    anchors: Annotated[Mapping[str, Anchor], Expect("class names, each with its Anchor", bool)]
    stride: Count = 8
    placement: Literal["ends", "centers"] = "ends"
    min_voxels: Natural = 0
    direction_bins: Annotated[int, Expect("a whole number, 1 to 255", lambda n: 0 < n < 256)] = 2
    direction_offset: float = math.pi / 2

    classes_setting: ClassVar[str] = "anchors"

    def __post_init__(self) -> None:
        if isinstance(self.anchors, Mapping):
            self.anchors = {name: _as_anchor(name, value) for name, value in self.anchors.items()}
        check_fields(self)

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(self.anchors)

    def over(self, voxels: Voxelizer, second: bool = False) -> "AnchorMap":
        return AnchorMap(self, voxels, second)

    def encode(self, boxes: Any, anchors: Any) -> torch.Tensor:
        """Encode [...,7] boxes relative to anchors, as the float32 values of `reg_targets`."""
        pair = torch.broadcast_tensors(torch.as_tensor(boxes), torch.as_tensor(anchors))
        if pair[0].shape[-1:] != (7,):
            raise ConfigError(f"The boxes have shape {tuple(pair[0].shape)}, but must be [...,7].")
        flat = [tensor.detach().cpu().reshape(-1, 7).contiguous() for tensor in pair]
        codes = matching.encode(flat[0].double().numpy(), flat[1].float().numpy())
        return torch.from_numpy(codes).reshape(pair[0].shape).to(pair[0].device)

    def decode(self, codes: Any, anchors: Any, directions: Any = None) -> torch.Tensor:
        """Decode `codes` into [...,7] boxes, on any device. This inverts `encode`.

        With integer `directions` [...], each yaw is moved into that sector. The regression loss
        then does not need to tell an object's front from its back.
        """
        codes = torch.as_tensor(codes)
        anchors = torch.as_tensor(anchors, device=codes.device)
        diagonal = anchors[..., 3:5].norm(dim=-1, keepdim=True)
        scale = torch.cat([diagonal, diagonal, anchors[..., 5:6]], -1)
        yaw = codes[..., 6] + anchors[..., 6]
        if directions is not None:
            sector, start = 2 * math.pi / self.direction_bins, self.direction_offset
            yaw = (yaw - start) % sector + start + torch.as_tensor(directions).to(yaw) * sector
            yaw = (yaw + math.pi) % (2 * math.pi) - math.pi
        centres = codes[..., :3] * scale + anchors[..., :3]
        return torch.cat([centres, codes[..., 3:6].exp() * anchors[..., 3:6], yaw[..., None]], -1)


class AnchorMap:
    """The anchors over one voxel grid, built once.

    Attributes:
        shape: Anchor kinds, rows (y) and columns (x). Kinds are ordered by class, size and yaw.
        anchors: float32 [A,7], flat in that order. With `second`, they and the codes are in
            SECOND's convention.
    """

    def __init__(self, targets: AnchorTargets, voxels: Voxelizer, second: bool = False) -> None:
        self.targets, self._voxels, self._second = targets, voxels, second
        kinds = [
            (number, anchor.matched, anchor.unmatched, 0, 0, anchor.z, *size, yaw)
            for number, anchor in enumerate(targets.anchors.values(), start=1)
            for size in anchor.sizes
            for yaw in anchor.yaws
        ]
        self.shape = (len(kinds), *targets.map_size(voxels))
        if math.prod(self.shape) > _MOST_ANCHORS:
            raise ConfigError(
                f"targets.stride is {targets.stride}, which gives {math.prod(self.shape):,}"
                f" anchors, over the limit of {_MOST_ANCHORS:,}. Raise it, or voxels.size."
            )
        rows = np.array(kinds)
        self._classes = rows[:, 0].astype(np.int64)
        self._thresholds = rows[:, 1:3].astype(np.float32)
        shapes = (second_convention(rows[:, 3:]) if second else rows[:, 3:]).astype(np.float32)
        xs, ys = self._positions(0), self._positions(1)
        anchors = np.tile(shapes[:, None, None], (1, len(ys), len(xs), 1))
        anchors[..., 0], anchors[..., 1] = xs, ys[:, None]
        self.anchors = anchors.reshape(-1, 7)

        # Overlaps use axis-aligned rectangles, so l and w swap for an anchor that is nearer to y.
        crosswise = abs((shapes[:, 6:] + np.pi / 2) % np.pi - np.pi / 2) > np.pi / 4
        half = np.where(crosswise, shapes[:, [4, 3]], shapes[:, [3, 4]]) / 2
        self._spans = [
            np.stack([centres - half[:, [axis]], centres + half[:, [axis]]], -1)
            for axis, centres in enumerate((xs, ys))
        ]
        self._over = [self._covering(spans, axis) for axis, spans in enumerate(self._spans)]

    def _positions(self, axis: int) -> Array:
        # Round exactly as SECOND does, because anchors end on cell borders and their scores tie.
        low, high = self._voxels.range[axis], self._voxels.range[axis + 3]
        count = self.shape[2 - axis]
        if self.targets.placement == "ends":
            return np.linspace(np.float32(low), np.float32(high), count, dtype=np.float32)
        pitch = self._voxels.size[axis] * self.targets.stride
        return np.arange(count, dtype=np.float32) * np.float32(pitch) + np.float32(low + pitch / 2)

    def _covering(self, spans: Array, axis: int) -> Array:
        """uint32 [K,cells,2]: the range of anchor positions that cover each cell along an axis.

        As in SECOND, an anchor's lowest row and column of cells do not count.
        """
        low, size = np.float32(self._voxels.range[axis]), np.float32(self._voxels.size[axis])
        cells = np.arange(self._voxels.grid[axis])
        ends = np.floor((spans - low) / size).clip(0, cells[-1])
        runs = [[np.searchsorted(kind[:, end], cells) for end in (1, 0)] for kind in ends]
        return np.ascontiguousarray(np.transpose(runs, (0, 2, 1)), np.uint32)

    def write(self, objects: Objects | None, coords: Array, out: Outputs) -> None:
        count = len(self.anchors)
        # SECOND uses a mask whenever the batch has one, so write it only if it is wanted.
        shown = not self._second or self.targets.min_voxels
        mask = out("anchors_mask", (count,), bool) if shown else np.empty(count, bool)
        self.mask(coords, mask)
        if objects is not None:
            arrays = (
                out("anchor_labels", (count,), np.int32),
                out("reg_targets", (count, 7), np.float32),
                out("dir_targets", (count,), np.uint8),
                out("importance", (count,), np.float32),
            )
            traits = objects.traits
            counted = np.zeros_like(mask) if objects.void else mask
            self.assign(objects.boxes, traits["classes"], traits["importance"], counted, arrays)

    def mask(self, coords: Array, out: Array) -> None:
        """Write the anchor mask, bool [A], given the voxels' cells as int32 [V,3]."""
        if least := self.targets.min_voxels:
            over_x, over_y = self._over
            matching.mask_anchors(coords, over_x, over_y, least, out.reshape(self.shape))
        else:
            out.fill(True)

    def assign(
        self,
        boxes: Array,
        classes: Array,
        weights: Array,
        mask: Array,
        out: tuple[Array, Array, Array, Array],
    ) -> None:
        """Write labels, codes, directions and importance. Boxes centred off the grid get none."""
        matching.assign(
            self.anchors,
            self._spans[0],
            self._spans[1],
            self._classes,
            self._thresholds,
            mask,
            second_convention(boxes) if self._second else boxes,
            classes.copy(),
            weights.copy(),
            self._voxels.range,
            (self.targets.direction_bins, self.targets.direction_offset),
            out,
        )
