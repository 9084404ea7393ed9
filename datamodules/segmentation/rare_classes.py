"""DAFormer's rare-class sampling: first a class, then an image that has enough of it."""

import functools
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from densefeed.datamodules.labels.weights import count_classes
from densefeed.datamodules.statistics import cached_array, measurements
from densefeed.errors import ConfigError, warn
from densefeed.loading.cache import Cache
from densefeed.loading.order import Chooser
from densefeed.loading.pipeline import Source
from densefeed.samples import Array

DEFAULT_PIXELS = 3000


@dataclass(frozen=True)
class RareClassSampling:
    """Draws a class, and then an image with more than `pixels` pixels of that class.

    The image's crop needs half as many pixels of the class.
    """

    temperature: float
    pixels: int
    cache_folder: Path = field(repr=False)

    def chooser(self, source: Source, cache: Cache, workers: int) -> Chooser:
        pipeline: Any = source.pipeline
        names = pipeline.classes.names

        def count() -> Array:
            each = measurements([source], count_classes, cache, workers)
            return np.array([counts[: len(names)].tolist() for counts in each])

        meaning = pipeline.reader.label_meaning()
        counts = cached_array(self.cache_folder, "class-counts", [source], meaning, count)
        has = counts > self.pixels
        if not (drawn := has.any(0)).any():
            raise ConfigError(
                f"No training mask in {source.index.root} has over {self.pixels} pixels of one"
                " class. Lower rare_class_pixels."
            )
        if small := [names[c] for c in np.flatnonzero(counts.any(0) & ~drawn)]:
            warn(
                f"Rare-class sampling never draws {', '.join(small)}: no training mask has over"
                f" {self.pixels} pixels of it. Lower rare_class_pixels."
            )
        shares = (counts.sum(0) / counts.sum())[drawn]
        odds = np.exp((shares.min() - shares) / self.temperature)
        images_of = {int(c): np.flatnonzero(has[:, c]) for c in np.flatnonzero(drawn)}
        return functools.partial(_choose, images_of, odds / odds.sum(), self.pixels // 2)


def _choose(
    images_of: dict[int, Array], chances: Array, pixels: int, rng: np.random.Generator, count: int
) -> Array:
    """int [count,3]: each draw's record, its class, and the pixels of it that a crop needs."""
    classes, records = rng.choice(list(images_of), count, p=chances), np.empty(count, int)
    for label, images in images_of.items():
        records[classes == label] = rng.choice(images, np.count_nonzero(classes == label))
    return np.column_stack([records, classes, np.full(count, pixels)])
