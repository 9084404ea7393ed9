"""KITTI's 3D object benchmark."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np

from densefeed.datamodules.lidar.base import LidarDataModule
from densefeed.datamodules.lidar.scans import (
    ScanFiles,
    class_numbers,
    listed,
    scan_names,
    with_splits,
)
from densefeed.errors import DataError
from densefeed.formats import kitti
from densefeed.formats.decoders import corrected
from densefeed.formats.points import read_cloud
from densefeed.loading.cache import Cache
from densefeed.loading.tree import Tree
from densefeed.samples import Array, LidarSample, Record

_USUAL_IMAGE_SIZE = (375, 1242)


@dataclass(kw_only=True, eq=False)
class KittiObjectDataModule(LidarDataModule):
    """Scans, boxes and calibration as downloaded.

    Attributes:
        field_of_view: Whether to keep only the points that the camera sees, where the labels are.
        road_planes: Whether to stand pasted objects on the planes in `training/planes`.
    """

    field_of_view: bool = True
    road_planes: bool = False

    markers: ClassVar[tuple[str, ...]] = ("training/velodyne", "testing/velodyne")
    folder_name: ClassVar[str] = "KITTI"
    _without: ClassVar[dict[str, str]] = {
        "image": "dataset.field_of_view=false",
        "plane": "dataset.road_planes=false",
    }

    def labelled_records(self, tree: Tree) -> Iterator[Record]:
        scans = scan_names(tree, "training/velodyne")
        labels = tree.match("training/label_2", r"(.+)\.txt")
        present = [*scans, *(match[1] for match in labels)]
        for frame, split in with_splits(self._lists(tree), present):
            files = self._frame_files(tree, "training", frame)
            files["labels"] = f"training/label_2/{frame}.txt"
            if self.road_planes:
                files["plane"] = f"training/planes/{frame}.txt"
            yield Record(frame, files, split)

    def test_records(self, tree: Tree) -> Iterator[Record]:
        present = scan_names(tree, "testing/velodyne")
        for frame in present and (listed(self._lists(tree), "test") or present):
            yield Record(frame, self._frame_files(tree, "testing", frame))

    def official_counts(self) -> dict[str, int]:
        split = {"train": 3712, "val": 3769} if self._division.official else {"labelled": 7481}
        return split | {"test": 7518}

    def _lists(self, tree: Tree) -> Tree:
        """The folder that holds `ImageSets`, which PointRCNN keeps beside `object/training`."""
        above, given = tree.root.parent, self.root and Path(self.root).expanduser().absolute()
        nested = tree.root.name == "object" or above == given
        return Tree(above) if nested and not tree.holds("ImageSets") else tree

    def _frame_files(self, tree: Tree, part: str, frame: str) -> dict[str, str]:
        files = {"scan": f"{part}/velodyne/{frame}.bin", "calib": f"{part}/calib/{frame}.txt"}
        image = f"{part}/image_2/{frame}.png"  # only its size is read
        return files | {"image": image} if self.field_of_view or tree.find(image) else files

    def _default_classes(self) -> Sequence[str]:
        return ("Car", "Pedestrian", "Cyclist")

    def _known_classes(self, asked: Collection[str]) -> Collection[str]:
        known = dict.fromkeys(kitti.CLASSES)
        for record in self._division.index:  # other datasets in this layout have other names
            if set(map(str.casefold, known)).issuperset(map(str.casefold, asked)):
                break
            with suppress(DataError):  # reported with its sample
                known |= dict.fromkeys(kitti.read_labels(record.path("labels"))[0])
        return known

    def _scan_files(self) -> ScanFiles:
        return KittiFiles(self.class_names, self.field_of_view)


@dataclass(frozen=True)
class KittiFiles(ScanFiles):
    class_names: tuple[str, ...]
    field_of_view: bool

    def read(self, record: Record, cache: Cache) -> LidarSample:
        camera, size = self._camera(record, cache)
        if self.field_of_view:
            points = cache.fetch(record.path("scan"), _read_in_view, camera.tobytes(), size)
        else:
            points = cache.fetch(record.path("scan"), read_cloud)
        return self._labelled(LidarSample(points, camera=camera, image_size=size), record, cache)

    def _labelled(self, sample: LidarSample, record: Record, cache: Cache) -> LidarSample:
        camera = np.asarray(sample.camera)
        if "labels" in record.files:
            table = cache.fetch(
                record.path("labels"), _read_boxes, camera.tobytes(), self.class_names
            )
            sample.boxes = table[:, :7]
            sample.classes, sample.difficulty = table[:, 7:].T.astype(np.int64)
        if "plane" in record.files:
            plane = cache.fetch(record.path("plane"), kitti.read_plane)
            sample.ground = plane @ kitti.lidar_to_camera(camera)
        return sample

    def write_boxes(
        self, record: Record, names: Sequence[str], boxes: Array, scores: Array, folder: Path
    ) -> Path:
        path = folder / f"{record.id}.txt"
        kitti.write_labels(path, names, boxes, *self._camera(record, Cache()), scores=scores)
        return path

    def _camera(self, record: Record, cache: Cache) -> tuple[Array, tuple[int, int]]:
        camera = cache.fetch(record.path("calib"), kitti.read_camera)
        if "image" not in record.files:
            return camera, _USUAL_IMAGE_SIZE
        height, width = cache.fetch(record.path("image"), kitti.read_image_size).tolist()
        return camera, (height, width)


# These take the camera as bytes, whose repr is exact, so that it becomes part of the cache's key.


@corrected()
def _read_in_view(path: str, camera: bytes, size: tuple[int, int]) -> Array:
    to_pixels = kitti.lidar_to_pixels(np.frombuffer(camera).reshape(3, 4, 4))
    return kitti.points_in_view(read_cloud(path), to_pixels, *size)


@corrected()
def _read_boxes(path: str, camera: bytes, wanted: tuple[str, ...]) -> Array:
    """float64 [G,9]: each box, its class and its difficulty."""
    names, labels = kitti.read_labels(path)
    boxes = kitti.boxes_of_labels(labels, np.frombuffer(camera).reshape(3, 4, 4))
    return np.column_stack([boxes, class_numbers(names, wanted), labels[:, 7]])
