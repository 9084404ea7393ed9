"""A user's own clouds and boxes."""

import functools
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from densefeed.datamodules.lidar.base import LidarDataModule
from densefeed.datamodules.lidar.scans import (
    ScanFiles,
    class_numbers,
    listed,
    unread_clouds,
    warn_of_unread,
    with_splits,
)
from densefeed.errors import ConfigError, DataError
from densefeed.formats.decoders import corrected
from densefeed.formats.depth import read_depth
from densefeed.formats.points import check_precision, read_box_file, read_cloud
from densefeed.loading.cache import Cache
from densefeed.loading.tree import Tree
from densefeed.samples import IGNORE, Array, LidarSample, Record
from densefeed.settings import Expect, Positive, SettingError
from densefeed.transforms.lidar.curtain.depth import DepthImage
from densefeed.transforms.lidar.scene import read_only

_DEPTH_ADVICE = (
    "Depth images need dataset.focal_length in pixels and dataset.depth_unit in metres: 725 and"
    " 0.01 for Virtual KITTI."
)


@dataclass(kw_only=True, eq=False)
class LidarFolderDataModule(LidarDataModule):
    """`points/<id>.bin` or `.npy`, and `labels/<id>.txt` with lines `x y z l w h yaw class`.

    Without `labels`, or in a bare folder, the clouds are test data.

    Attributes:
        num_features: The float32 values of each point, of which the first three are x, y and z.
        focal_length: In pixels. With it, the scenes are 16-bit `depth/<id>.png` and not clouds.
        depth_unit: The metres that a value of 1 stands for in those files.
    """

    num_features: Annotated[int, Expect("a whole number, 3 to 256", lambda n: 3 <= n <= 256)] = 4
    focal_length: Positive | None = None
    depth_unit: Positive | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.focal_length is None) != (self.depth_unit is None):
            missing = "depth_unit" if self.focal_length else "focal_length"
            raise SettingError(type(self).__name__, missing, f"is not set. {_DEPTH_ADVICE}")
        if self.focal_length and self.num_features != 4:
            problem = (
                f"is {self.num_features}, but the points of a depth image have 4. Leave it out."
            )
            raise SettingError(type(self).__name__, "num_features", problem)

    @property
    def num_point_features(self) -> int:
        return 4 if self.curtain else self.num_features

    def labelled_records(self, tree: Tree) -> Iterator[Record]:
        if not tree.holds("labels"):
            return
        clouds, labels = self._scenes(tree), _files(tree, "labels", r"\.txt")
        present = (clouds.keys() | labels.keys()).difference(listed(tree, "test") or ())
        for name, split in with_splits(tree, present):
            files = {
                "scan": clouds.get(name) or self._usual_path(name),
                "labels": f"labels/{name}.txt",
            }
            yield Record(name, files, split, scene=name.rpartition("/")[0])

    def test_records(self, tree: Tree) -> Iterator[Record]:
        clouds = self._scenes(tree)
        for name in listed(tree, "test") or (() if tree.holds("labels") else clouds):
            yield Record(name, {"scan": clouds.get(name) or self._usual_path(name)})

    def _scenes(self, tree: Tree) -> dict[str, str]:
        if not self.focal_length and tree.holds("depth") and not tree.holds("points"):
            raise ConfigError(f"{tree.root} holds depth images and no points. {_DEPTH_ADVICE}")
        top, suffixes = ("depth", r"\.png") if self.focal_length else ("points", r"\.(?:bin|npy)")
        if not tree.holds(top) and not tree.holds("labels"):
            top = ""
        if not self.focal_length:
            unread = (unread_clouds(tree, f, tree.by_stem(f, suffixes)) for f in tree.walk(top))
            warn_of_unread(tree, [path for paths in unread for path in paths])
        return _files(tree, top, suffixes)

    def _usual_path(self, name: str) -> str:
        return f"depth/{name}.png" if self.focal_length else f"points/{name}.bin"

    @functools.cached_property
    def _names_in_labels(self) -> list[str]:
        names = set()
        for record in self._division.index:
            with suppress(DataError):  # reported with its sample, unless the user leaves that out
                names.update(read_box_file(record.path("labels"))[0])
        return sorted({name.casefold(): name for name in sorted(names, reverse=True)}.values())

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
        if self.focal_length and self.depth_unit:
            return _DepthFiles(self.class_names, self.focal_length, self.depth_unit)
        return _FolderFiles(self.class_names, self.num_features)


def _files(tree: Tree, top: str, suffixes: str) -> dict[str, str]:
    """The path of each file in `top` and below it, by its id."""
    return {
        f"{folder.removeprefix(top)}/{stem}".lstrip("/"): path
        for folder in tree.walk(top)
        for stem, path in tree.by_stem(folder, suffixes).items()
    }


@dataclass(frozen=True)
class _FolderFiles(ScanFiles):
    class_names: tuple[str, ...]
    features: int

    def read(self, record: Record, cache: Cache) -> LidarSample:
        points = cache.fetch(record.path("scan"), read_cloud, self.features)
        return _labelled(points, record, cache, self.class_names)


@dataclass(frozen=True)
class _DepthFiles(ScanFiles):
    class_names: tuple[str, ...]
    focal_length: float
    unit: float

    def read(self, record: Record, cache: Cache) -> LidarSample:
        sample, depth = self.read_depth(record, cache)
        sample.points = read_only(depth.cloud(), np.float32)
        return sample

    def read_depth(self, record: Record, cache: Cache) -> tuple[LidarSample, DepthImage]:
        values = cache.fetch(record.path("scan"), read_depth)
        sample = _labelled(np.empty((0, 4)), record, cache, self.class_names)
        return sample, DepthImage(values, self.unit, self.focal_length)


def _labelled(points: Array, record: Record, cache: Cache, wanted: tuple[str, ...]) -> LidarSample:
    sample = LidarSample(points)
    if "labels" in record.files:
        table = cache.fetch(record.path("labels"), _read_boxes, wanted)
        sample.boxes, sample.classes = table[:, :7], table[:, 7].astype(np.int64)
    return sample


@corrected()
def _read_boxes(path: str, wanted: tuple[str, ...]) -> Array:
    """float64 [G,8]: each box and its class."""
    names, boxes = read_box_file(path)
    check_precision(path, boxes[:, :3])
    boxes[:, 6] = (boxes[:, 6] + np.pi) % (2 * np.pi) - np.pi
    return np.column_stack([boxes, class_numbers(names, wanted)])
