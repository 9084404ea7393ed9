"""The base reader of generated datasets, and the textures and shapes that they draw."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import ClassVar

import cv2
import numpy as np
from numpy.random import Generator

from densefeed.loading.cores import default_worker_count
from densefeed.loading.threads import thread_pool
from densefeed.reader import Reader
from densefeed.samples import Array
from densefeed.storage.derived import derive

_VERSION = 1  # raise it when a generator changes, so that old copies are not reused
_DIVISORS = {"train": 1, "val": 8, "test": 16}


@dataclass(frozen=True, kw_only=True)
class GeneratedReader(Reader):
    """Writes `num_samples` for training, an eighth as many for val, and a sixteenth for test."""

    num_samples: int
    size: tuple[int, int]

    generated: ClassVar[bool] = True
    name: ClassVar[str]

    def write_sample(self, folder: Path, split: str, number: int, rng: Generator) -> None:
        raise NotImplementedError

    def count(self, split: str) -> int:
        return max(1, self.num_samples // _DIVISORS[split])

    def generate(self, cache: Path) -> Path:
        def build(folder: Path) -> None:
            def write(stream: int, split: str, number: int) -> None:
                self.write_sample(folder, split, number, np.random.default_rng([stream, number]))

            with thread_pool(default_worker_count(1)) as pool:
                for stream, split in enumerate(_DIVISORS):
                    list(pool.map(partial(write, stream, split), range(self.count(split))))

        return derive(cache, self.name, (_VERSION, self.num_samples, self.size), build)


def texture(size: tuple[int, int], color: Array, rng: Generator) -> Array:
    """uint8 RGB [H,W,3]: smooth noise at several scales around `color`."""
    pixels = np.empty((*size, 3), np.float32)
    pixels[:] = color
    for cell, strength, channels in ((32, 20, 3), (12, 20, 1), (4, 16, 1)):
        coarse = rng.standard_normal(
            (size[0] // cell + 2, size[1] // cell + 2, channels), np.float32
        )
        noise = cv2.resize(coarse * strength, size[::-1], interpolation=cv2.INTER_CUBIC)
        pixels += noise.reshape(*size, channels)
    return pixels.clip(0, 255).astype(np.uint8)


def blob(side: int, rng: Generator, corners: int | None = None) -> Array:
    """uint8 [side,side]: 1 inside a polygon with `corners` corners, by default a random number."""
    corners = corners or int(rng.choice([3, 4, 5, 6, 32]))
    angles = rng.uniform(0, 2 * np.pi) + np.arange(corners) * 2 * np.pi / corners
    points = (side - 1) / 2 * (1 + 0.95 * np.column_stack([np.cos(angles), np.sin(angles)]))
    return cv2.fillPoly(np.zeros((side, side), np.uint8), [np.rint(points).astype(np.int32)], 1)
