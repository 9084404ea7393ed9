"""Class-balanced sampling (CBGS): each class gets an equal share of the draws."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from densefeed.datamodules.statistics import cached_array
from densefeed.errors import ConfigError, warn
from densefeed.loading.cache import Cache
from densefeed.loading.order import Chooser
from densefeed.loading.pipeline import Source
from densefeed.loading.workers import map_records
from densefeed.samples import Array, Record


@dataclass(frozen=True)
class ClassBalancedSampling:
    """Draws a class, and then one of the scans that have a box of that class."""

    cache_folder: Path = field(repr=False)

    def chooser(self, source: Source, cache: Cache, workers: int) -> Chooser:
        pipeline: Any = source.pipeline
        names = pipeline.class_names

        def classes_in(source: Source, record: Record) -> Array:
            with source.naming(record.id):
                sample = pipeline.reader.read_boxes(source.files(record, cache), names)
            found = () if sample.classes is None else sample.classes
            if sample.box_points is not None and sample.difficulty is not None:
                # nuScenes marks the boxes that hold no point, and CenterPoint does not count them.
                found = np.asarray(found)[sample.difficulty >= 0]
            return np.isin(np.arange(1, len(names) + 1), found)

        def find() -> Array:
            return np.array(list(map_records(classes_in, [source], workers)), np.int64)

        has = cached_array(
            self.cache_folder, "box-classes-v2", [source], (pipeline.reader, names), find
        )
        if not has.any():
            raise ConfigError(
                f"No training sample in {source.index.root} has a box of"
                f" {' or '.join(names)}. Set class_balanced=false, or other classes."
            )
        if absent := [names[c] for c in np.flatnonzero(~has.any(0))]:
            warn(
                f"class_balanced never draws {', '.join(absent)}, of which no training sample in"
                f" {source.index.root} has a box. The other classes share the epoch."
            )
        return _EqualShares([np.flatnonzero(column) for column in has.T if column.any()])


@dataclass(frozen=True)
class _EqualShares:
    """`records` lists the scans of each class. An epoch is as long as all lists together."""

    records: list[Array]

    def __len__(self) -> int:
        return sum(map(len, self.records))

    def __call__(self, rng: np.random.Generator, count: int) -> Array:
        classes = np.resize(rng.permutation(len(self.records)), count)
        drawn = np.full((count, 3), -1)  # The last two columns are for cropping images.
        for label, scans in enumerate(self.records):
            drawn[classes == label, 0] = rng.choice(scans, np.count_nonzero(classes == label))
        return drawn
