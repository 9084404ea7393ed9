"""What a LiDAR dataset says about its files: how they are read, and how predictions are saved."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from densefeed.formats.points import write_box_file, write_point_ids
from densefeed.loading.cache import Cache
from densefeed.loading.tree import Tree
from densefeed.samples import Array, LidarSample, Record
from densefeed.transforms.lidar.curtain.depth import DepthImage


class ScanFiles:
    """Subclasses are frozen dataclasses, whose repr names all that changes what `read` returns."""

    def read(self, record: Record, cache: Cache) -> LidarSample:
        raise NotImplementedError

    def read_depth(self, record: Record, cache: Cache) -> tuple[LidarSample, DepthImage]:
        """The sample, whose points may be left out, and its scene as a light curtain meets it."""
        sample = self.read(record, cache)
        return sample, DepthImage.of_scan(sample.points)

    def write_boxes(
        self, record: Record, names: Sequence[str], boxes: Array, scores: Array, folder: Path
    ) -> Path:
        path = folder / f"{record.id}.txt"
        write_box_file(path, names, boxes, scores)
        return path

    def write_point_labels(self, record: Record, labels: Array, folder: Path) -> Path:
        """Save one class, or `IGNORE`, for each point that `read` returns."""
        path = folder / f"{record.id}.label"
        write_point_ids(path, labels)
        return path


def class_numbers(names: Iterable[str], wanted: Sequence[str]) -> Array:
    """int64: each name's place in `wanted` from 1, or 0. Like KITTI's devkit, it ignores case."""
    numbers = {name.casefold(): number for number, name in enumerate(wanted, start=1)}
    return np.array([numbers.get(name.casefold(), 0) for name in names], np.int64)


def listed(tree: Tree, split: str) -> list[str] | None:
    """The ids in `ImageSets/<split>.txt`, or None if there is no such file."""
    path = f"ImageSets/{split}.txt"
    return [line for _, line in tree.lines(path)] if tree.find(path) else None


def with_splits(tree: Tree, present: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Ids and their splits by the `ImageSets` lists. A lone list leaves the rest to the other."""
    train, val = listed(tree, "train"), listed(tree, "val")
    if train is None or val is None:
        rest = sorted(set(present).difference(train or val or ()))
        if train is None and val is None:
            return ((name, "") for name in rest)
        train, val = rest if train is None else train, rest if val is None else val
    return ((name, split) for split, ids in (("train", train), ("val", val)) for name in ids)
