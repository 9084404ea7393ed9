"""KITTI's 3D object benchmark."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import ClassVar, Literal

import numpy as np

from densefeed.catalog.splits import unpack_split
from densefeed.datamodules.lidar.base import LidarDataModule
from densefeed.datamodules.lidar.datasets.scan_lists import listed, scan_names, with_splits
from densefeed.datamodules.lidar.reader import LidarReader, class_numbers
from densefeed.errors import ConfigError, DataError
from densefeed.formats import kitti
from densefeed.formats.decoders import decoder
from densefeed.formats.kitti_objects import decode_results
from densefeed.formats.points import decode_cloud
from densefeed.loading.files import Files, Role
from densefeed.samples import Array, LidarSample, Record
from densefeed.storage.locations import Root, store_at
from densefeed.storage.tree import Tree

_USUAL_IMAGE_SIZE = (375, 1242)
_FOCAL_LENGTHS = {707.0493, 707.0912, 718.3351, 718.856, 721.5377}  # of the five recording days
_MAPPING_FOLDERS = ("mapping", "devkit/mapping", "devkit_object/mapping")
# The split of Chen et al. (2015), in which no drive is in both training and validation.
_VALIDATION_BITS = """
eNoBqANX/G6BHdlVoaw3YA5AZiK4DiqLWRHJQecHO71ZHKGnPSP4C27DWHRGXbHZzY1zveZs92n/eccaHgySv1EM38Zfsa6V
SaSHaTPL2AUPEMg/OOo5LaF4FiU4GrqoDmXSzGuoR94yApL/eJEhBtnqEwR/TEZQlZyyuDuMylt2lekBI782cBUyNyF/HhrD
1rl6lV+93vIxDPsd8xMG5uq9fl9df/BLW4H4JgB+0vLZFAvOvRYBOZSRl3awJSUGxcFGGWxvheJ0lK1G03+stiXUVXCVIqry
ELhGVvfnY0wOZ5Ismq8wNOmGa8kQip+3HJbPrGjEAZ/ez2Chg0h75R3ovlZcPj7q4gl7Z1YPGdLZsfoBw9bkU1hI40G4zOEW
s2ogjbs/OboxhWrs+E0naKvxxwwTO8zhoiNvAG8SqVvlCcb6PSiOPOtN4iP6DRRrWs4UxSR0xi+SN9Tv4Ur81t0NATRsznso
O0nPhKUwH9R/j0ktDKNC2Vf6EvLJdd8wEtfyM6+mcWihopc2qgtXxupJZStfEqU5MtbtyaE7UGSY0Imu6ts8MGUz1g+lEGB9
f/hWbrAR5IT3Ivn5w6EVyfERkucwlguIAM3Sr5fwFU02HQ84+ANZmxKB8DtYOFF2GGKt2go6NEEKmKbj1jp2VDiaGmFqCmxp
TqCK+fCEOOrk0RXIpXVZrN9P7vjrDv74nwBfGCdnD6iFcvOZAxbs9z11o1th607AueZByc57Az/md5kqqkaw93aGCU3D+g4d
TCPmpl0LEPkqpuqJ+Wh8wbffeG9+7it76Mk65MMbhYs3xkeREvg/mXBFnaPUJsvbJ7xrsgKVbntop1SorsRv49r34icFTsDt
hb3UXnurns8nQgZ2NmzqUYoZealI8J3bdOfnVgGW2XRnAAwFAzckXew8ce1rQyBDMBSaquGfhjzOvhjwJPFDc7BsuozMlUE5
vOQN0Z3xJLQAQ/Jo1xg+NCHQC9CES3VOHXfvdxUwnJJ0aSboLXTugb9rf6pvOzYXhesyPnckkKmoVcTCcjoopRIcwotgIXb6
o4BOYLxoHjvNfIr4XGl4F3HJ8H3uHgLO9nqU4Xi9zH9KDVrU4ucq3DgeIezuUXG4ti8mD6UH8ZZeZNH77bxvZa6bnbIMzFlv
qyrpbVF9OmQkoOPKeaiUbhallruTP+YxzZVdq/3RKQaVpD2w5CZ+yusQI+2rVFbSqw2ucfeZ+huHEzdw09fBiFPPxR51fZ+i
faXko75WgA8yzQ4=
"""


@dataclass(kw_only=True, eq=False, repr=False)
class KittiObjectSettings:
    """The settings of `KittiObjectDataModule`.

    Attributes:
        field_of_view: Whether to keep only the points that the camera sees. No others are labelled.
        road_planes: Whether pasted objects are placed on the planes in `training/planes`.
        split_by: The unit that `folds`, `val_split` and `test_split` never divide. KITTI's drives
            are listed in the folder `mapping` of its devkit, which goes beside `training`.
    """

    field_of_view: bool = True
    road_planes: bool = False
    split_by: Literal["drive", "frame"] = "drive"


@dataclass(frozen=True, kw_only=True)
class KittiObjectReader(LidarReader):
    """Scans, boxes and calibration as downloaded."""

    root: Root | None
    settings: KittiObjectSettings
    folds: int | None = field(default=None, repr=False)
    val_split: float | None = field(default=None, repr=False)
    test_split: float | None = field(default=None, repr=False)

    not_in_cache_key = ("split_by",)
    markers = ("training/velodyne", "testing/velodyne")
    label_markers = ("training/label_2",)
    folder_name = "KITTI"
    split_list = "ImageSets/train.txt and val.txt, as OpenPCDet has them"
    kitti_labels = True

    def roles(self) -> dict[str, Role]:
        return {
            "scan": Role(decode_cloud),
            "calib": Role(kitti.decode_camera),
            "image": Role(
                kitti.decode_image_size, needed="some", unless="dataset.field_of_view=false"
            ),
            "labels": Role(_decode_boxes, needed="labelled"),
            "plane": Role(kitti.decode_plane, needed="some", unless="dataset.road_planes=false"),
        }

    def labelled_records(self, tree: Tree) -> Iterator[Record]:
        scans = scan_names(tree, "training/velodyne")
        labels = tree.match("training/label_2", r"(.+)\.txt")
        present = [*scans, *(match[1] for match in labels)]
        splits = list(with_splits(self._lists(tree), present))
        has_lists = any(split for _, split in splits)
        seeded = self.folds or self.test_split or (self.val_split and not has_lists)
        by_drive = seeded and self.settings.split_by == "drive"
        drives = _drives_of(tree, [frame for frame, _ in splits]) if by_drive else {}
        for frame, split in splits:
            files = self.frame_files(tree, "training", frame)
            files["labels"] = f"training/label_2/{frame}.txt"
            if self.settings.road_planes:
                files["plane"] = f"training/planes/{frame}.txt"
            yield Record(frame, files, split, drives.get(frame, ""))

    def test_records(self, tree: Tree) -> Iterator[Record]:
        if not (present := scan_names(tree, "testing/velodyne")):
            return
        for frame in listed(self._lists(tree), "test") or present:
            labels = {"labels": f"testing/label_2/{frame}.txt"}  # only a user's own data has them
            yield Record(frame, self.frame_files(tree, "testing", frame) | labels)

    def standard_split(self) -> dict[str, str]:
        return unpack_split(_VALIDATION_BITS, [f"{number:06}" for number in range(7481)])

    def official_counts(self) -> dict[str, int]:
        return {"labelled": 7481, "train": 3712, "val": 3769, "test": 7518}

    def _lists(self, tree: Tree) -> Tree:
        """The folder that holds `ImageSets`, which PointRCNN keeps beside `object/training`."""
        above = tree.above()
        nested = tree.root.name == "object" or (self.root and store_at(self.root) == above.store)
        return above if nested and not tree.holds("ImageSets") else tree

    def frame_files(self, tree: Tree, part: str, frame: str) -> dict[str, str]:
        files = {"scan": f"{part}/velodyne/{frame}.bin", "calib": f"{part}/calib/{frame}.txt"}
        images = [f"{part}/image_2/{frame}.{suffix}" for suffix in ("png", "jpg", "jpeg")]
        image = next(filter(tree.find, images), images[0])  # Only the image's size is read.
        if self.settings.field_of_view or tree.find(image):
            files["image"] = image
        return files

    def default_classes(self, samples: Iterable[Files]) -> Sequence[str]:
        return ("Car", "Pedestrian", "Cyclist")

    def known_classes(
        self, samples: Iterable[Files], asked: Collection[str], default: Sequence[str]
    ) -> Collection[str]:
        known = dict.fromkeys(kitti.CLASSES)
        for files in samples:  # Other datasets in KITTI's layout have other class names.
            if set(map(str.casefold, known)).issuperset(map(str.casefold, asked)):
                break
            with suppress(DataError):  # The error is reported when the sample is loaded.
                names, _ = kitti.decode_labels(files.data("labels"), files.path("labels"))
                known |= dict.fromkeys(names)
        return known

    def read(self, files: Files, class_names: tuple[str, ...]) -> LidarSample:
        camera, size = _camera(files)
        if self.settings.field_of_view:
            points = files.read_with("scan", _decode_in_view, camera.tobytes(), size)
        else:
            points = files.read("scan")
        sample = LidarSample(points, camera=camera, image_size=size)
        return self.with_labels(sample, files, class_names)

    def with_labels(
        self, sample: LidarSample, files: Files, class_names: tuple[str, ...]
    ) -> LidarSample:
        camera = np.asarray(sample.camera)
        if files.has("labels"):
            rows = files.read("labels", camera.tobytes(), class_names)
            sample.boxes = rows[:, :7]
            sample.classes, sample.difficulty = rows[:, 7:].T.astype(np.int64)
        if files.has("plane"):
            sample.ground = files.read("plane") @ kitti.lidar_to_camera(camera)
        return sample

    def read_boxes(self, files: Files, class_names: tuple[str, ...]) -> LidarSample:
        sample = LidarSample(np.empty((0, 4)), camera=files.read("calib"))
        return self.with_labels(sample, files, class_names)

    def encode_boxes(
        self, files: Files, names: Sequence[str], boxes: Array, scores: Array
    ) -> bytes:
        return kitti.encode_labels(names, boxes, *_camera(files), scores)

    def decode_saved(self, data: bytes, path: str, files: Files) -> tuple[list[str], Array, Array]:
        names, numbers = decode_results(data, path)
        boxes = kitti.boxes_of_labels(numbers[:, 7:14], files.read("calib"))
        return list(names), boxes, numbers[:, 14]


@dataclass(kw_only=True, eq=False)
class KittiObjectDataModule(KittiObjectSettings, LidarDataModule):
    """KITTI's 3D object benchmark.

    `ImageSets/` may also stand beside `object/training/`, as in PointRCNN. If only one of
    `train.txt` and `val.txt` exists, the remaining frames form the other split.

    Only the sizes of the images in `image_2` are read. With `field_of_view` false, that folder may
    be absent, and results are then clipped to 375x1242. A label with no 2D box takes its difficulty
    from its occlusion and truncation alone.
    """

    reader_class: ClassVar[type[KittiObjectReader]] = KittiObjectReader


def _drives_of(tree: Tree, frames: Sequence[str]) -> dict[str, str]:
    """Each frame's drive, from the devkit's lists. Other data in KITTI's layout has no drives."""
    folder = next((name for name in _MAPPING_FOLDERS if tree.find(f"{name}/train_rand.txt")), None)
    if folder is None:
        if frames and _has_kitti_camera(tree, frames[0]):
            raise ConfigError(
                f"The frames in {tree.root} are shuffled frames of drives, so a split by frame"
                " would score neighbours of training scans. Put the folder mapping/ of KITTI's"
                " object devkit beside training/, and whole drives are held out. To split by frame"
                " anyway, set dataset.split_by=frame."
            )
        return {}
    # For each frame, the first file gives a line of the second, from 1: day, drive and time step.
    order = " ".join(line for _, line in tree.lines(f"{folder}/train_rand.txt"))
    sources = tree.lines(f"{folder}/train_mapping.txt")
    drives = {str(n): fields[1] for n, line in sources if len(fields := line.split()) == 3}
    lines = {f"{n:06}": line for n, line in enumerate(re.findall(r"[^,\s]+", order))}
    for frame in frames:
        if lines.get(frame) not in drives:
            raise DataError(
                f"{tree.root / folder} names no drive for the frame {frame}. Unpack the devkit"
                " again, or set dataset.split_by=frame."
            )
    return {frame: drives[lines[frame]] for frame in frames}


def _has_kitti_camera(tree: Tree, frame: str) -> bool:
    path = f"training/calib/{frame}.txt"
    with suppress(DataError):  # The error is reported when the sample is loaded.
        camera = kitti.decode_camera(tree.store.read(path), path)
        return round(float(camera[0, 0, 0]), 4) in _FOCAL_LENGTHS
    return False


def _camera(files: Files) -> tuple[Array, tuple[int, int]]:
    camera = files.read("calib")
    if not files.has("image"):
        return camera, _USUAL_IMAGE_SIZE
    is_jpeg = files.path("image").lower().endswith((".jpg", ".jpeg"))
    size = files.read_with("image", kitti.decode_jpeg_size) if is_jpeg else files.read("image")
    height, width = size.tolist()
    return camera, (height, width)


# These decoders take the camera as bytes, because the cache key needs an exact repr.


@decoder("datamodules.lidar.kitti_object._read_in_view", corrected=["", ".bin"])
def _decode_in_view(data: bytes, path: str, camera: bytes, size: tuple[int, int]) -> Array:
    to_pixels = kitti.lidar_to_pixels(np.frombuffer(camera).reshape(3, 4, 4))
    return kitti.points_in_view(decode_cloud(data, path), to_pixels, *size)


@decoder("datamodules.lidar.kitti_object._read_boxes", corrected=[""])
def _decode_boxes(data: bytes, path: str, camera: bytes, wanted: tuple[str, ...]) -> Array:
    """float64 [G,9]: each box, its class and its difficulty."""
    names, labels = kitti.decode_labels(data, path)
    boxes = kitti.boxes_of_labels(labels, np.frombuffer(camera).reshape(3, 4, 4))
    return np.column_stack([boxes, class_numbers(names, wanted), labels[:, 7]])
