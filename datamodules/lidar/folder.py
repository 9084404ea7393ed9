"""A user's own clouds and boxes."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from densefeed.datamodules.dataset import ScenePattern
from densefeed.datamodules.lidar.base import LidarDataModule
from densefeed.datamodules.lidar.reader import LidarReader
from densefeed.datamodules.lidar.scan_lists import (
    listed,
    unread_clouds,
    warn_of_unread,
    with_splits,
)
from densefeed.errors import ConfigError
from densefeed.formats.depth import decode_depth
from densefeed.loading.files import Files, Role
from densefeed.samples import LidarSample, Record, read_only
from densefeed.settings import Expect, Location, Positive, SettingError
from densefeed.storage.tree import Tree
from densefeed.transforms.lidar.curtain.depth import DepthImage

_DEPTH_ADVICE = (
    "Depth images need dataset.focal_length in pixels and dataset.depth_unit in metres: 725 and"
    " 0.01 for Virtual KITTI."
)


@dataclass(frozen=True, kw_only=True)
class LidarFolderReader(LidarReader):
    """`points/<id>.bin` or `.npy`, and `labels/<id>.txt` with lines `x y z l w h yaw class`.

    Without `labels`, or in a bare folder, the clouds are test data.
    """

    focal_length: float | None
    depth_unit: float | None

    def labelled_records(self, tree: Tree) -> Iterator[Record]:
        if not tree.holds("labels"):
            return
        clouds, labels = self._scenes(tree), tree.below("labels", r"\.txt")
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
        return tree.below(top, suffixes)

    def _usual_path(self, name: str) -> str:
        return f"depth/{name}.png" if self.focal_length else f"points/{name}.bin"

    def roles(self) -> dict[str, Role]:
        return super().roles() | ({"scan": Role(decode_depth)} if self.focal_length else {})

    def read(self, files: Files, class_names: tuple[str, ...]) -> LidarSample:
        if not self.focal_length:
            return super().read(files, class_names)
        sample, depth = self.read_depth(files, class_names)
        sample.points = read_only(depth.cloud(), np.float32)
        return sample

    def read_depth(
        self, files: Files, class_names: tuple[str, ...]
    ) -> tuple[LidarSample, DepthImage]:
        if not (self.focal_length and self.depth_unit):
            return super().read_depth(files, class_names)
        depth = DepthImage(files.read("scan"), self.depth_unit, self.focal_length)
        return self.with_labels(LidarSample(np.empty((0, 4))), files, class_names), depth


@dataclass(kw_only=True, eq=False)
class LidarFolderDataModule(LidarDataModule):
    """A user's own clouds and boxes.

    Attributes:
        num_features: The float32 values of each point, of which the first three are x, y and z.
        focal_length: In pixels. With it, the scenes are 16-bit `depth/<id>.png` and not clouds.
        depth_unit: The metres that a value of 1 stands for in those files.
        scene_pattern: A regular expression that finds a sample's scene in its id.
        manifest: A table that lists the samples, with a column for each role, in any layout.
    """

    num_features: Annotated[int, Expect("a whole number, 3 to 256", lambda n: 3 <= n <= 256)] = 4
    focal_length: Positive | None = None
    depth_unit: Positive | None = None
    scene_pattern: ScenePattern | None = None
    manifest: Location | None = None

    reader_class = LidarFolderReader

    def check_settings(self) -> None:
        super().check_settings()
        if (self.focal_length is None) != (self.depth_unit is None):
            missing = "depth_unit" if self.focal_length else "focal_length"
            raise SettingError(type(self).__name__, missing, f"is not set. {_DEPTH_ADVICE}")
        if self.focal_length and self.num_features != 4:
            problem = (
                f"is {self.num_features}, but the points of a depth image have 4. Leave it out."
            )
            raise SettingError(type(self).__name__, "num_features", problem)
