"""Generated segmentation data: textured shapes on a textured ground, one class for each shape."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from densefeed.datamodules.generated import GeneratedReader, blob, texture
from densefeed.datamodules.labels.classes import Classes
from densefeed.datamodules.segmentation.base import SegmentationDataModule
from densefeed.datamodules.segmentation.reader import SegmentationReader, named_alike
from densefeed.formats.images import write_image
from densefeed.formats.masks import write_mask
from densefeed.samples import IGNORE, Record
from densefeed.settings import Count, Size
from densefeed.storage.tree import Tree

# Each shape's number of corners, and its mean colour.
_SHAPES = {
    "triangle": (3, (200, 70, 60)),
    "square": (4, (70, 180, 80)),
    "hexagon": (6, (200, 190, 70)),
    "disc": (32, (70, 90, 200)),
}


@dataclass(frozen=True, kw_only=True)
class SyntheticSegmentationReader(GeneratedReader, SegmentationReader):
    """Written once to the cache folder as JPEGs and palette masks with ignored outlines."""

    name = "synthetic-segmentation"

    def mask_classes(self) -> Classes:
        colors = [(0, 0, 0), *(color for _, color in _SHAPES.values())]
        return Classes.counting(["background", *_SHAPES], 0, [IGNORE], colors)

    def labelled_records(self, tree: Tree) -> Iterator[Record]:
        for split in ("train", "val"):
            image, label = f"{split}/images/{{}}.jpg", f"{split}/masks/{{}}.png"
            yield from named_alike(tree, split, image=image, label=label)

    def test_records(self, tree: Tree) -> Iterator[Record]:
        return named_alike(tree, image="test/images/{}.jpg")

    def write_sample(self, folder: Path, split: str, number: int, rng: Generator) -> None:
        image = texture(self.size, rng.uniform(80, 170) + rng.normal(0, 12, 3), rng)
        label = np.zeros(self.size, np.uint8)
        for _ in range(rng.integers(2, 6)):
            kind = int(rng.integers(len(_SHAPES)))
            corners, color = list(_SHAPES.values())[kind]
            side = max(4, int(min(self.size) * rng.uniform(0.25, 0.55)))
            top, left = rng.uniform(0, self.size) - side / 2
            shift = np.array([[1, 0, left], [0, 1, top]])
            shape = cv2.warpAffine(
                blob(side, rng, corners), shift, self.size[::-1], flags=cv2.INTER_NEAREST
            )
            cv2.copyTo(texture(self.size, color + rng.normal(0, 22, 3), rng), shape, image)
            label[shape > 0] = kind + 1
            label[cv2.dilate(shape, np.ones((3, 3), np.uint8)) > shape] = IGNORE
        write_image(folder / split / "images" / f"{split}_{number:04}.jpg", image)
        if split != "test":
            palette = self.mask_classes().palette
            write_mask(folder / split / "masks" / f"{split}_{number:04}.png", label, palette)


@dataclass(kw_only=True, eq=False)
class SyntheticSegmentationDataModule(SegmentationDataModule):
    num_samples: Count = 256
    size: Size = (128, 192)

    reader_class = SyntheticSegmentationReader
    traits = ("synthetic",)
    default_size = (96, 128)
