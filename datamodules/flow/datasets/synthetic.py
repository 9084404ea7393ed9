"""Generated flow data: textured shapes moving over a moving background, with exact flow."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from densefeed.datamodules.flow.base import FlowDataModule
from densefeed.datamodules.flow.datasets.sintel import sintel_pairs
from densefeed.datamodules.flow.reader import FlowReader
from densefeed.datamodules.generated import GeneratedReader, blob, texture
from densefeed.formats.flow import write_flow
from densefeed.formats.images import write_image
from densefeed.samples import Array, Record
from densefeed.settings import Count, Size
from densefeed.storage.tree import Tree
from densefeed.transforms.affine import Affine, shift

_MARGIN = 24  # pixels of background beyond the frame, which can move into the image


@dataclass(frozen=True, kw_only=True)
class SyntheticFlowReader(GeneratedReader, FlowReader):
    """Written once to the cache folder in Sintel's layout, and read as Sintel is."""

    name = "synthetic-flow"
    id_skip: int = 2

    def has_occlusions(self) -> bool:
        return True

    def labelled_records(self, tree: Tree) -> Iterator[Record]:
        labels = {"flow": "flow"} | ({"occluded": "occlusions"} if self.occlusions else {})
        for record in sintel_pairs(tree, "training", ("clean",), labels):
            yield record._replace(split=record.scene.partition("_")[0])

    def test_records(self, tree: Tree) -> Iterator[Record]:
        return sintel_pairs(tree, "test", ("clean",), {})

    def write_sample(self, folder: Path, split: str, number: int, rng: Generator) -> None:
        frames, flow, occluded = _scene(self.size, rng)
        top, scene = folder / ("test" if split == "test" else "training"), f"{split}_{number:04}"
        for count, frame in enumerate(frames, start=1):
            write_image(top / "clean" / scene / f"frame_{count:04}.png", frame)
        if split != "test":
            write_flow(top / "flow" / scene / "frame_0001.flo", flow)
            write_image(top / "occlusions" / scene / "frame_0001.png", occluded * np.uint8(255))


@dataclass(kw_only=True, eq=False)
class SyntheticFlowDataModule(FlowDataModule):
    """Generated flow data: textured shapes moving over a moving background, with exact flow.

    There are `num_samples` training pairs of `size` (height, width), an eighth as many for
    validation and a sixteenth as many for test. They have occlusion masks.
    """

    num_samples: Count = 256
    size: Size = (128, 192)

    reader_class = SyntheticFlowReader
    traits = ("synthetic",)
    default_size = (96, 128)


def _scene(size: tuple[int, int], rng: Generator) -> tuple[list[Array], Array, Array]:
    """Return two frames, their flow, and a mask of the pixels that frame 2 does not show."""
    height, width = size
    frames = [np.zeros((*size, 3), np.uint8) for _ in range(2)]
    layers = np.zeros((2, *size), np.uint8)
    x, y = np.meshgrid(np.arange(width, dtype=np.float32), np.arange(height, dtype=np.float32))
    flow = np.empty((*size, 2), np.float32)
    for layer in range(1 + int(rng.integers(3, 6))):  # Layer 0 is the background.
        if layer:
            side = max(4, int(min(size) * rng.uniform(0.3, 0.6)))
            extent, shape = (side, side), blob(side, rng)
            placed = shift(rng.uniform(0, width) - side / 2, rng.uniform(0, height) - side / 2)
        else:
            extent = (height + 2 * _MARGIN, width + 2 * _MARGIN)
            shape, placed = np.ones(extent, np.uint8), shift(-_MARGIN, -_MARGIN)
        image = texture(extent, rng.uniform(50, 205, 3), rng)
        moved = placed @ _motion(rng, 2.0 if layer else 1.0).about_center(extent)
        for frame, owner, where in zip(frames, layers, (placed, moved), strict=True):
            matrix = np.reshape(where, (2, 3))
            border = cv2.BORDER_CONSTANT if layer else cv2.BORDER_REFLECT
            mask = cv2.warpAffine(
                shape, matrix, size[::-1], flags=cv2.INTER_NEAREST, borderMode=border
            )
            warped = cv2.warpAffine(image, matrix, size[::-1], borderMode=cv2.BORDER_REFLECT)
            cv2.copyTo(warped, mask, frame)
            owner[mask > 0] = layer
        motion, shown = moved @ placed.inverse(), layers[0] == layer
        flow[..., 0][shown] = (motion.xx - 1) * x[shown] + motion.xy * y[shown] + motion.x0
        flow[..., 1][shown] = motion.yx * x[shown] + (motion.yy - 1) * y[shown] + motion.y0
    target = (x + flow[..., 0], y + flow[..., 1])
    landed = cv2.remap(layers[1], *target, cv2.INTER_NEAREST, borderValue=255)
    return frames, flow, landed != layers[0]


def _motion(rng: Generator, strength: float) -> Affine:
    turn, zoom = strength * rng.uniform(-0.02, 0.02), 1 + strength * rng.uniform(-0.02, 0.02)
    cos, sin = zoom * math.cos(turn), zoom * math.sin(turn)
    x, y = strength * rng.uniform(-3.5, 3.5, 2)
    return Affine(cos, -sin, x, sin, cos, y)
