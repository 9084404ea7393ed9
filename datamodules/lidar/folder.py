"""A user's own clouds and boxes."""

import functools
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from densefeed.datamodules.lidar.base import LidarDataModule
from densefeed.datamodules.lidar.scans import ScanFiles, class_numbers, listed, with_splits
from densefeed.errors import ConfigError, DataError
from densefeed.formats.points import read_box_file, read_cloud
from densefeed.loading.cache import Cache
from densefeed.loading.tree import Tree
from densefeed.samples import IGNORE, Array, LidarSample, Record
from densefeed.settings import Expect


@dataclass(kw_only=True, eq=False)
class LidarFolderDataModule(LidarDataModule):
    """`points/<id>.bin` or `.npy`, and `labels/<id>.txt` with lines `x y z l w h yaw class`.

    Without `labels`, or in a bare folder, the clouds are test data.

    Attributes:
        num_features: The float32 values of each point, of which the first three are x, y and z.
    """

    num_features: Annotated[int, Expect("a whole number, 3 to 256", lambda n: 3 <= n <= 256)] = 4

    @property
    def num_point_features(self) -> int:
        return self.num_features

    def labelled_records(self, tree: Tree) -> Iterator[Record]:
        if not tree.holds("labels"):
            return
        clouds, labels = _clouds(tree), _files(tree, "labels", r"\.txt")
        present = (clouds.keys() | labels.keys()).difference(listed(tree, "test") or ())
        for name, split in with_splits(tree, present):
            files = {"scan": clouds.get(name, f"points/{name}.bin"), "labels": f"labels/{name}.txt"}
            yield Record(name, files, split, scene=name.rpartition("/")[0])

    def test_records(self, tree: Tree) -> Iterator[Record]:
        clouds = _clouds(tree)
        for name in listed(tree, "test") or (() if tree.holds("labels") else clouds):
            yield Record(name, {"scan": clouds.get(name, f"points/{name}.bin")})

    @functools.cached_property
    def _names_in_labels(self) -> list[str]:
        names = set()
        for record in self._division.index:
            with suppress(DataError):  # reported with its sample, unless the user leaves that out
                names.update(read_box_file(record.path("labels"))[0])
        return sorted(names)

    def _default_classes(self) -> Sequence[str]:
        if (count := len(self._names_in_labels)) >= IGNORE:
            raise ConfigError(
                f"The labels in {self._folder} have {count} class names, over the limit of"
                f" {IGNORE - 1}. Choose some with dataset.classes."
            )
        return self._names_in_labels

    def _known_classes(self, asked: Collection[str]) -> Collection[str]:
        return self._names_in_labels or asked  # a folder without labels can refute no name

    def _scan_files(self) -> ScanFiles:
        return _FolderFiles(self.class_names, self.num_features)


def _files(tree: Tree, top: str, suffixes: str) -> dict[str, str]:
    """The path of each file in `top` and below it, by its id."""
    return {
        f"{folder.removeprefix(top)}/{stem}".lstrip("/"): path
        for folder in tree.walk(top)
        for stem, path in tree.by_stem(folder, suffixes).items()
    }


def _clouds(tree: Tree) -> dict[str, str]:
    bare = not tree.holds("points") and not tree.holds("labels")
    return _files(tree, "" if bare else "points", r"\.(?:bin|npy)")


@dataclass(frozen=True)
class _FolderFiles(ScanFiles):
    class_names: tuple[str, ...]
    features: int

    def read(self, record: Record, cache: Cache) -> LidarSample:
        sample = LidarSample(cache.fetch(record.path("scan"), read_cloud, self.features))
        if "labels" in record.files:
            table = cache.fetch(record.path("labels"), _read_boxes, self.class_names)
            sample.boxes, sample.classes = table[:, :7], table[:, 7].astype(np.int64)
        return sample


def _read_boxes(path: str, wanted: tuple[str, ...]) -> Array:
    """float64 [G,8]: each box and its class."""
    names, boxes = read_box_file(path)
    boxes[:, 6] = (boxes[:, 6] + np.pi) % (2 * np.pi) - np.pi
    return np.column_stack([boxes, class_numbers(names, wanted)])
