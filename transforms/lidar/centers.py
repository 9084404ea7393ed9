"""CenterPoint's targets: a heatmap peak at each box's centre, and its regression values."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from densefeed.compiled import kernel
from densefeed.errors import ConfigError
from densefeed.samples import Array
from densefeed.settings import Count, Expect, Natural, check_fields
from densefeed.transforms.lidar.targets import Objects, Outputs, Targets
from densefeed.transforms.lidar.voxels import Voxelizer

CODE_SIZE = 10
"""The offset in the cell (x, y), z, the logarithms of l, w and h, sin and cos of yaw, vx and vy."""

_MOST_CELLS = 1 << 24
_WIDEST = 1 << 30  # The bound keeps a peak's radius within the range of an integer.


def _each_once(heads: Sequence[Sequence[str]]) -> bool:
    names = [name for head in heads for name in head]
    return all(heads) and 0 < len(names) == len(set(names))


_Heads = Annotated[
    Sequence[Sequence[str]],
    Expect("lists of class names, each name once: [[Car],[Van,Truck]]", _each_once),
]


@dataclass
class CenterTargets(Targets):
    """CenterPoint's heatmaps and regressions.

    Attributes:
        heads: The classes of each detection head. A head's classes share one regression map. None
            means one head for all of the dataset's classes.
        stride: The number of voxel cells, along each axis, per cell of the heatmap.
        overlap: The IoU in the radius formula. A lower value widens a large box's peak.
        min_radius: The smallest radius of a peak, in cells.
    """

    heads: _Heads | None = None
    stride: Count = 8
    overlap: Annotated[float, Expect("a number above 0 and below 1", lambda x: 0 < x < 1)] = 0.1
    min_radius: Natural = 2

    classes_setting: ClassVar[str] = "heads"

    def __post_init__(self) -> None:
        check_fields(self)

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(name for head in self.heads or () for name in head)

    def head_numbers(self, num_classes: int) -> Array:
        """int64 [K]: the head of each of the heatmap's channels."""
        sizes = [len(head) for head in self.heads] if self.heads else [num_classes]
        return np.repeat(np.arange(len(sizes)), sizes)

    def over(self, voxels: Voxelizer, second: bool = False) -> "CenterMap":
        if second:
            raise ConfigError(
                "batch_format=second has anchors, and no centre targets. Set batch_format=null,"
                " or choose other targets."
            )
        return CenterMap(self, voxels)

    def decode(self, codes: Any, index: Any, voxels: Voxelizer) -> Tensor:
        """Decode `codes` [...,8 or 10] at the flat cells `index` [...] into float32 [...,7] boxes.
        This inverts `center_targets` on any device, and ignores the two velocity values."""
        codes = torch.as_tensor(codes).float()
        index = torch.as_tensor(index, device=codes.device)
        if codes.shape not in ((*index.shape, 8), (*index.shape, CODE_SIZE)):
            raise ConfigError(
                f"The codes have shape {list(codes.shape)} and the index {list(index.shape)}, but"
                f" there must be 8 or {CODE_SIZE} values for each index."
            )
        grid = self.over(voxels)
        cells = torch.stack([index % grid.size[1], index // grid.size[1]], -1)
        xy = (cells + codes[..., :2]) * codes.new_tensor(grid.cell) + codes.new_tensor(grid.corner)
        yaw = torch.atan2(codes[..., 6:7], codes[..., 7:8])
        return torch.cat([xy, codes[..., 2:3], codes[..., 3:6].exp(), yaw], -1)

    def detect(
        self,
        heatmap: Tensor,
        codes: Tensor,
        voxels: Voxelizer,
        *,
        min_score: float = 0.1,
        max_boxes: int = 500,
    ) -> list[dict[str, Tensor]]:
        """Return each sample's boxes, best first, in the form that `write_predictions` takes.

        There is a box at each local maximum of a class's heatmap, within 3 x 3 cells.

        Args:
            heatmap: [B,K,Y,X], from 0 to 1.
            codes: [B,heads,8 or 10,Y,X], or without the second axis if all classes share them.
        """
        size = self.map_size(voxels)
        heads = len(self.heads) if self.heads else 1
        by_head = codes.unsqueeze(1) if codes.ndim == 4 else codes
        fitting = [(len(heatmap), n, r, *size) for n in (1, heads) for r in (8, CODE_SIZE)]
        channels = (len(self.classes),) if self.heads else heatmap.shape[1:2]
        if heatmap.shape[1:] != (*channels, *size) or by_head.shape not in fitting:
            raise ConfigError(
                f"The heatmap has shape {list(heatmap.shape)} and the codes {list(codes.shape)},"
                f" but must have [B,{len(self.classes) or 'K'},{size[0]},{size[1]}] and"
                f" [B,{heads},8 or {CODE_SIZE},{size[0]},{size[1]}]."
            )
        heat = heatmap.float()
        peaks = heat.masked_fill(heat < functional.max_pool2d(heat, 3, 1, 1), -math.inf).flatten(1)
        scores, flat = peaks.topk(min(max_boxes, peaks.shape[1]))
        classes, index = flat // math.prod(size), flat % math.prod(size)
        head = classes.new_tensor(self.head_numbers(heat.shape[1]) % by_head.shape[1])[classes]
        rows = torch.arange(len(heat), device=heat.device)[:, None]
        chosen = by_head.flatten(3)[rows, head, :, index].float()
        found = {"boxes": self.decode(chosen, index, voxels), "classes": classes + 1}
        found["scores"] = scores
        if chosen.shape[-1] == CODE_SIZE:
            found["velocities"] = chosen[..., 8:]
        return [
            {key: value[row, kept] for key, value in found.items()}
            for row, kept in enumerate(scores > min_score)
        ]


class CenterMap:
    """Centre targets over one voxel grid.

    Attributes:
        size: The map's rows (y) and columns (x).
        corner: The lowest x and y, in metres.
        cell: A cell's sides along x and y, in metres.
    """

    def __init__(self, targets: CenterTargets, voxels: Voxelizer) -> None:
        self._targets, self.size = targets, targets.map_size(voxels)
        self.corner = voxels.range[:2]
        self.cell = (voxels.size[0] * targets.stride, voxels.size[1] * targets.stride)
        if math.prod(self.size) > _MOST_CELLS:
            raise ConfigError(
                f"targets.stride is {targets.stride}, which gives a map of {self.size[0]} x"
                f" {self.size[1]} cells, over the limit of {_MOST_CELLS:,}. Raise it."
            )

    def write(self, objects: Objects | None, coords: Array, out: Outputs) -> None:
        if objects is None:
            return
        targets, traits = self._targets, objects.traits
        rows, columns = self.size
        boxes = objects.boxes.astype(np.float32).astype(np.float64)  # rounded as in the batch
        centres = (boxes[:, :2] - self.corner) / self.cell
        on_map = np.asarray(((centres >= 0) & (centres < (columns, rows))).all(1))
        peaks = np.floor(centres * on_map[:, None]).astype(np.int64)
        channels = traits["classes"] - 1
        if (channels >= objects.num_classes).any():
            raise ConfigError(
                f"A step gave a box the class {channels.max() + 1}, but the classes are 1 to"
                f" {objects.num_classes}."
            )

        heatmap = out("heatmap", (objects.num_classes, rows, columns), np.float32)
        radii = _radii(boxes[on_map, 3:5] / self.cell, targets.overlap, targets.min_radius)
        _draw_peaks(heatmap, channels[on_map], peaks[on_map], radii)

        yaws = boxes[:, 6:]
        parts = [centres - peaks, boxes[:, 2:3], np.log(boxes[:, 3:6]), np.sin(yaws), np.cos(yaws)]
        codes = np.concatenate([*parts, traits["velocity"]], 1)
        known = np.repeat(on_map[:, None], CODE_SIZE, 1)
        known[:, 8:] &= np.isfinite(codes[:, 8:]).all(1, keepdims=True)
        for key, values in {
            "center_mask": on_map,
            "center_index": peaks[:, 1] * columns + peaks[:, 0],
            "center_heads": targets.head_numbers(objects.num_classes)[channels],
            "center_targets": np.where(known, codes, 0).astype(np.float32),
            "center_weights": known * traits["importance"][:, None],
        }.items():
            padded = out(key, (max(1, len(values)), *values.shape[1:]), values.dtype)
            padded[: len(values)], padded[len(values) :] = values, 0


def _radii(sides: Array, overlap: float, least: int) -> Array:
    """The peaks' radii, int64 [G], for boxes whose sides in cells are [G,2].

    CornerNet's formula solves its quadratics wrongly, but published models are trained with it.
    Of its three roots, this one is always the least.
    """
    spread, area = overlap * sides.sum(1), sides.prod(1)
    root = np.sqrt(spread**2 + 4 * overlap * (1 - overlap) * area) - spread
    return np.asarray(root.clip(min(least, _WIDEST), _WIDEST), np.int64)


@kernel
def _draw_peaks(heatmap: Array, channels: Array, peaks: Array, radii: Array) -> None:
    """Fill `heatmap` [K,Y,X] with the maximum of the Gaussians at the [G,2] x, y `peaks`."""
    heatmap.fill(0)
    _, rows, columns = heatmap.shape
    for b in range(len(peaks)):
        x, y, radius, heat = peaks[b, 0], peaks[b, 1], radii[b], heatmap[channels[b]]
        falloff = -0.5 / ((2 * radius + 1) / 6) ** 2
        for row in range(max(y - radius, 0), min(y + radius + 1, rows)):
            for column in range(max(x - radius, 0), min(x + radius + 1, columns)):
                value = math.exp(((row - y) ** 2 + (column - x) ** 2) * falloff)
                heat[row, column] = max(heat[row, column], value)
