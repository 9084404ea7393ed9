"""SemanticKITTI: a class for each point of KITTI's odometry scans."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np

from densefeed.datamodules.lidar.base import LidarDataModule
from densefeed.datamodules.lidar.datasets.drives import Drive, DriveReader, drive_files, drive_roles
from densefeed.datamodules.lidar.datasets.scan_lists import scan_names
from densefeed.datamodules.lidar.datasets.sweeps import Sweeps, scan_roles
from densefeed.errors import ConfigError, damaged, file_error, suggest, warn
from densefeed.formats.decoders import decoder
from densefeed.formats.points import decode_cloud, decode_point_ids, write_point_ids
from densefeed.formats.scans import Scan
from densefeed.loading.files import Files, Role
from densefeed.samples import IGNORE, Array, LidarSample, Record
from densefeed.settings import Natural
from densefeed.storage.tree import Tree

# Each class's ids in the label files. A prediction is saved with the first id.
_IDS = {
    "car": (10, 252),
    "bicycle": (11,),
    "motorcycle": (15,),
    "truck": (18, 258),
    "other-vehicle": (20, 13, 16, 256, 257, 259),
    "person": (30, 254),
    "bicyclist": (31, 253),
    "motorcyclist": (32, 255),
    "road": (40, 60),
    "parking": (44,),
    "sidewalk": (48,),
    "other-ground": (49,),
    "building": (50,),
    "fence": (51,),
    "vegetation": (70,),
    "trunk": (71,),
    "terrain": (72,),
    "pole": (80,),
    "traffic-sign": (81,),
}
_IGNORED_IDS = (0, 1, 52, 99)
_UNKNOWN = IGNORE - 1
_SCANS_PER_SECOND = 10
_OFFICIAL = {"train": (*range(8), 9, 10), "val": (8,), "test": tuple(range(11, 22))}


@dataclass(kw_only=True, eq=False, repr=False)
class SemanticKittiSettings:
    """The settings of `SemanticKittiDataModule`.

    Attributes:
        sweeps: The number of scans in a cloud, including the key scan. Above 1, each sequence needs
            `poses.txt` and `calib.txt`, and a point's last value is its time lag in seconds.
    """

    train_sequences: Sequence[str | Natural] | None = None
    val_sequences: Sequence[str | Natural] | None = None
    test_sequences: Sequence[str | Natural] | None = None
    sweeps: Sweeps = 1


@dataclass(frozen=True, kw_only=True)
class SemanticKittiReader(DriveReader):
    """Reads the benchmark's 19 classes. A sequence is "08" or 8, and None is the official list."""

    settings: SemanticKittiSettings

    markers = ("sequences/[0-9][0-9]",)
    # A cache key includes the records' files, which already depend on `sweeps`.
    not_in_cache_key = ("sweeps",)

    def labelled_records(self, tree: Tree) -> Iterator[Record]:
        sequences = self._sequences(tree)
        for split in ("train", "val"):
            for name in sequences[split]:
                yield from _records(tree, name, split, self.settings.sweeps)

    def test_records(self, tree: Tree) -> Iterator[Record]:
        for name in self._sequences(tree, ("test",))["test"]:
            yield from _records(tree, name, "test", self.settings.sweeps)

    def official_counts(self) -> dict[str, int]:
        if any(getattr(self.settings, f"{split}_sequences") is not None for split in _OFFICIAL):
            return {}
        return {"train": 19130, "val": 4071, "test": 20351}

    def _sequences(
        self, tree: Tree, splits: Sequence[str] = ("train", "val")
    ) -> dict[str, list[str]]:
        """Each split's sequences. Those that the user chose are removed from the official lists."""
        present = tree.folders("sequences")
        sequences = {}
        for split in splits:
            if (chosen := getattr(self.settings, f"{split}_sequences")) is not None:
                sequences[split] = [str(name).zfill(2) for name in chosen]
                if unknown := set(sequences[split]).difference(present):
                    name = min(unknown)
                    raise ConfigError(
                        f"dataset.{split}_sequences names {name}, which is not in"
                        f" {tree.root / 'sequences'}. {suggest(name, present)}"
                    )
        taken = {name for names in sequences.values() for name in names}
        for split in sorted(set(splits).difference(sequences)):
            official = [f"{n:02d}" for n in _OFFICIAL[split] if f"{n:02d}" not in taken]
            sequences[split] = [name for name in official if name in present]
            if sequences[split] and (absent := sorted(set(official).difference(present))):
                warn(
                    f"{tree.root} lacks the {split} sequences {', '.join(absent)}, so the run uses"
                    f" only part of that split. Add them, or list yours in"
                    f" dataset.{split}_sequences."
                )
        return sequences

    def roles(self) -> dict[str, Role]:
        roles = {"scan": Role(decode_cloud), "labels": Role(_decode_classes, needed="labelled")}
        return roles | drive_roles(roles["scan"], self.settings.sweeps)

    def read(self, files: Files, class_names: tuple[str, ...]) -> LidarSample:
        if self.settings.sweeps == 1:
            return super().read(files, class_names)
        roles = filter(files.has, scan_roles(self.settings.sweeps))
        scans = [Scan(files.read(role)) for role in roles]
        return self.with_labels(self.drive_of(files).joined(files, scans), files, class_names)

    def read_drive(self, files: Files) -> Drive:
        """A scan's file name gives its line in `poses.txt`, so some scans may be absent."""
        tree, folder = Tree(files.store), f"sequences/{files.record.scene}"
        rows = {}
        for frame, path in tree.by_stem(f"{folder}/velodyne", r"\.bin").items():
            if not frame.isdecimal():
                raise file_error(
                    tree.root / path, "is not named by its number", "Rename or remove it."
                )
            rows[tree.find(path) or path] = int(frame)
        drive = Drive.read(tree, drive_files(tree, folder), rows, _SCANS_PER_SECOND)
        if not drive.in_camera_frame:
            raise damaged(files.path("calib"), "has no line Tr, which places the LiDAR on the car")
        if (last := max(rows.values())) >= len(drive.poses):
            raise damaged(files.path("poses"), f"has no line for the scan {last:06}")
        return drive

    def default_classes(self, samples: Iterable[Files]) -> Sequence[str]:
        return tuple(_IDS)

    def with_labels(
        self, sample: LidarSample, files: Files, class_names: tuple[str, ...]
    ) -> LidarSample:
        if files.has("labels"):
            self.add_point_labels(sample, files, "labels")
        return sample

    def point_labels_name(self, record: Record) -> str:
        sequence, frame = record.id.split("/")
        return f"sequences/{sequence}/predictions/{frame}.label"

    def decode_point_labels(self, data: bytes, path: str) -> Array:
        return _decode_classes(data, path)

    def save_point_labels(self, record: Record, labels: Array, folder: Path) -> Path:
        path = folder / self.point_labels_name(record)
        first_ids = np.zeros(256, np.uint32)
        first_ids[: len(_IDS)] = [ids[0] for ids in _IDS.values()]
        write_point_ids(path, first_ids[labels])
        return path


@dataclass(kw_only=True, eq=False)
class SemanticKittiDataModule(SemanticKittiSettings, LidarDataModule):
    """SemanticKITTI's 19 classes.

    Sequences 00 to 07, 09 and 10 are for training, 08 for validation, and 11 to 21 for test.
    Predictions are saved as `sequences/NN/predictions/<frame>.label`, with the dataset's ids.
    """

    reader_class = SemanticKittiReader
    traits: ClassVar[tuple[str, ...]] = ()


def _records(tree: Tree, sequence: str, split: str, sweeps: int) -> Iterator[Record]:
    folder = f"sequences/{sequence}"
    frames = set(scan_names(tree, f"{folder}/velodyne"))
    if split != "test":
        frames.update(match[1] for match in tree.match(f"{folder}/labels", r"(.+)\.label"))
    texts = drive_files(tree, folder, ("poses", "calib")) if sweeps > 1 else {}
    scans: list[str] = []
    for frame in sorted(frames):
        scans = [f"{folder}/velodyne/{frame}.bin", *scans[: sweeps - 1]]
        files = dict(zip(scan_roles(sweeps), scans, strict=False))
        files["labels"] = f"{folder}/labels/{frame}.label"
        yield Record(f"{sequence}/{frame}", files | texts, split, sequence)


@decoder("datamodules.lidar.semantic_kitti._read_classes")
def _decode_classes(data: bytes, path: str) -> Array:
    class_of_id = np.full(1 << 16, _UNKNOWN, np.uint8)
    for number, ids in (*enumerate(_IDS.values()), (IGNORE, _IGNORED_IDS)):
        class_of_id[list(ids)] = number
    stored = decode_point_ids(data, path)
    classes: Array = class_of_id.take(stored)
    if (unknown := classes == _UNKNOWN).any():
        raise damaged(path, f"holds the id {stored[unknown][0]}, which SemanticKITTI does not use")
    return classes
