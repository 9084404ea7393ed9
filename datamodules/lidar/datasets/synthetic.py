"""Generated LiDAR data: ray-cast streets, each with a dense depth image."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np
from numpy.random import Generator

from densefeed.datamodules.generated import GeneratedReader
from densefeed.datamodules.lidar.datasets import streets
from densefeed.datamodules.lidar.datasets.kitti_object import (
    KittiObjectDataModule,
    KittiObjectReader,
)
from densefeed.formats import kitti
from densefeed.formats.images import decode_depth, write_image
from densefeed.loading.files import Files, Role
from densefeed.samples import LidarSample, read_only
from densefeed.settings import Count
from densefeed.storage.tree import Tree
from densefeed.storage.writing import write_bytes
from densefeed.transforms.lidar.boxes import count_points
from densefeed.transforms.lidar.curtain.depth import DepthImage

_FEWEST_POINTS = 8  # An object with fewer visible points is removed from its street.
# An object is partly occluded if under 85% of it is visible, and largely occluded if under 50% is.
_OCCLUSION_LEVELS = (0.85, 0.5)
_HEIGHT, _WIDTH = streets.IMAGE_SIZE
_CAMERA = np.array(
    [
        [
            [streets.FOCAL_LENGTH, 0, _WIDTH / 2, 0],
            [0, streets.FOCAL_LENGTH, _HEIGHT / 2, 0],
            [0, 0, 1, 0],
            [0, 0, 0, 1],
        ],
        np.eye(4),
        [[0, -1, 0, 0], [0, 0, -1, 0], [1, 0, 0, 0], [0, 0, 0, 1]],
    ]
)


@dataclass(frozen=True, kw_only=True)
class SyntheticLidarReader(GeneratedReader, KittiObjectReader):
    """Written once to the cache folder in KITTI's layout, and read as KITTI is.

    Each record also has a `depth` file: a 16-bit PNG in centimetres, 65535 in the sky.
    """

    size: tuple[int, int] = streets.IMAGE_SIZE

    name = "synthetic-lidar"

    def official_counts(self) -> dict[str, int]:
        return {}

    def roles(self) -> dict[str, Role]:
        return super().roles() | {"depth": Role(decode_depth)}

    def frame_files(self, tree: Tree, part: str, frame: str) -> dict[str, str]:
        return super().frame_files(tree, part, frame) | {"depth": f"{part}/depth_2/{frame}.png"}

    def read_depth(
        self, files: Files, class_names: tuple[str, ...]
    ) -> tuple[LidarSample, DepthImage]:
        sample = LidarSample(np.empty((0, 4)), camera=_CAMERA, image_size=streets.IMAGE_SIZE)
        depth = DepthImage(files.read("depth"), 0.01, streets.FOCAL_LENGTH)
        return self.with_labels(sample, files, class_names), depth

    def write_sample(self, folder: Path, split: str, number: int, rng: Generator) -> None:
        street = streets.random_street(rng)
        points = read_only(streets.scan(street, rng)[0], np.float32)
        in_view = kitti.points_in_view(points, kitti.lidar_to_pixels(_CAMERA), _HEIGHT, _WIDTH)
        counts = count_points(read_only(in_view, np.float32), street.boxes)
        street = street.only(counts >= _FEWEST_POINTS)
        points, seen = streets.scan(street, rng)
        depth, grey = streets.photograph(street)

        part = folder / ("testing" if split == "test" else "training")
        first = self.num_samples if split == "val" else 0
        frame = f"{first + number:06d}"
        write_bytes(part / "velodyne" / f"{frame}.bin", points.astype("<f4").tobytes())
        kitti.write_camera(part / "calib" / f"{frame}.txt", _CAMERA)
        write_image(part / "image_2" / f"{frame}.png", grey)
        centimetres = np.minimum(depth * 100 + 0.5, 65535).astype(np.uint16)
        write_image(part / "depth_2" / f"{frame}.png", centimetres)
        if split != "test":
            labels = part / "label_2" / f"{frame}.txt"
            hidden = np.digitize(seen, _OCCLUSION_LEVELS)
            size = streets.IMAGE_SIZE
            text = kitti.encode_labels(street.names, street.boxes, _CAMERA, size, occlusion=hidden)
            write_bytes(labels, text)
            plane = f"# Plane\nWIDTH 4\nHEIGHT 1\n0 -1 0 {streets.SENSOR_HEIGHT}\n"
            write_bytes(part / "planes" / f"{frame}.txt", plane.encode())
        if number == 0:  # Only one sample writes the list, because samples are written in parallel.
            frames = "".join(f"{first + each:06d}\n" for each in range(self.count(split)))
            write_bytes(folder / "ImageSets" / f"{split}.txt", frames.encode())


@dataclass(kw_only=True, eq=False)
class SyntheticLidarDataModule(KittiObjectDataModule):
    """Generated LiDAR data: ray-cast streets, each with a dense depth image.

    The files have KITTI's layout. `depth_2/<id>.png` holds the depth in centimetres at 375x1242,
    with 65535 in the sky. The camera is at the sensor, with a focal length of 725 pixels and the
    principal point at the centre.
    """

    num_samples: Count = 160

    reader_class = SyntheticLidarReader
    traits: ClassVar[tuple[str, ...]] = ("boxes", "synthetic")
