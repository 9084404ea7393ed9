"""The base reader of the LiDAR datasets."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np

from densefeed.datamodules.lidar.datasets.sweeps import label_key_scan
from densefeed.errors import ConfigError, DataError, damaged
from densefeed.formats.box_json import AngleUnit, decode_json_boxes, is_json
from densefeed.formats.decoders import decoder
from densefeed.formats.points import (
    check_precision,
    decode_box_file,
    decode_cloud,
    decode_point_ids,
    decode_scored_boxes,
    encode_scored_boxes,
    write_point_ids,
)
from densefeed.loading.files import Files, Role
from densefeed.reader import Reader
from densefeed.samples import Array, LidarSample, Record
from densefeed.storage.turns import overlapped
from densefeed.storage.writing import write_bytes
from densefeed.transforms.lidar.curtain.depth import DepthImage


@dataclass(frozen=True, kw_only=True)
class LidarReader(Reader):
    """Point clouds with boxes, or with a class for each point.

    Attributes:
        num_features: The number of values of each point. The first three are x, y and z.
    """

    num_features: int = 4

    has_time_lags: ClassVar[bool] = False
    """Whether `num_features` counts a time lag, which replaces a value of the stored scans."""
    kitti_labels: ClassVar[bool] = False
    """Whether labels and saved boxes are KITTI's text, so that its official AP applies."""

    @property
    def point_features(self) -> int:
        """The number of values of each point that `read` returns."""
        return self.num_features

    def roles(self) -> dict[str, Role]:
        """A scan decodes to float32 [N,num_features]. The decoder of `labels` also gets the class
        names. It returns float64 [G,8]: each box, and its class from 1, or 0 for any other class.
        A reader may have `point_labels` instead: uint8 [N] classes from 0, with 255 for none."""
        return {
            "scan": Role(decode_cloud, (self.num_features,)),
            "labels": Role(decode_boxes, needed="labelled"),
        }

    def default_classes(self, samples: Iterable[Files]) -> Sequence[str]:
        """The classes to use if no setting chooses any. `samples` are the labelled samples."""
        roles = self.roles()
        if "point_labels" in roles or roles["labels"].decode is not decode_boxes:
            return ()

        def names_in(files: Files) -> Iterable[str]:
            with suppress(DataError, KeyError):  # The error is reported when the sample is loaded.
                # Only the names are needed. With degrees as the unit, no angle is out of range.
                return set(_named_boxes(files.data("labels"), files.path("labels"), "degrees")[0])
            return ()

        samples = list(samples)
        remote = any(files.store.remote for files in samples[:1])
        names = {name for found in overlapped(names_in, samples, remote) for name in found}
        # Of names that differ only in case, the first in sorted order is kept.
        spellings = {name.casefold(): name for name in sorted(names, reverse=True)}
        return sorted(spellings.values())

    def known_classes(
        self, samples: Iterable[Files], asked: Collection[str], default: Sequence[str]
    ) -> Collection[str]:
        """The dataset's class names. An override may stop searching once it has all of `asked`."""
        return default or asked  # Without labels, every name is accepted.

    def read(self, files: Files, class_names: tuple[str, ...]) -> LidarSample:
        points = files.read("scan")
        if points.dtype != np.float32 or points.shape[1:] != (self.num_features,):
            raise ConfigError(
                f"The decoder of scan gave {points.dtype} {list(points.shape)}, but must give"
                f" float32 [N,{self.num_features}]. Convert the points, or set num_features."
            )
        return self.with_labels(LidarSample(points), files, class_names)

    def read_box_rows(self, files: Files, class_names: tuple[str, ...]) -> Array:
        """The boxes and their classes, float64 [G,8], as the decoder of `labels` returns them."""
        return files.read("labels", class_names)

    def with_labels(
        self, sample: LidarSample, files: Files, class_names: tuple[str, ...]
    ) -> LidarSample:
        if files.has("labels"):
            rows = np.asarray(self.read_box_rows(files, class_names), np.float64)
            if rows.size and rows.shape[1:] != (8,):
                raise ConfigError(
                    f"The decoder of labels gave the shape {list(rows.shape)}, but must give"
                    " [G,8]: x, y, z, l, w, h, yaw and the class."
                )
            rows = rows.reshape(-1, 8)
            if strange := set(rows[:, 7].tolist()).difference(range(len(class_names) + 1)):
                raise ConfigError(
                    f"The decoder of labels gave the class {min(strange):g} in its last column, but"
                    f" must give 1 to {len(class_names)}, or 0 for another class."
                )
            sample.boxes, sample.classes = rows[:, :7], rows[:, 7].astype(np.int64)
            if sample.origin is not None:
                sample.boxes = sample.boxes - np.append(sample.origin, np.zeros(4))
            if len(sample.points) and files.roles["labels"].decode is decode_boxes:
                check_precision(files.path("labels"), sample.boxes[:, :3])
        if files.has("point_labels"):
            self.add_point_labels(sample, files, "point_labels")
        return sample

    def add_point_labels(self, sample: LidarSample, files: Files, role: str) -> None:
        """Give the sample the classes in the file of `role`. Earlier scans' points get none."""
        labels = self.read_point_labels(files)
        count = len(sample.points[: sample.own_points])  # If `own_points` is None, all count.
        if labels.shape != (count,):
            scan = f"{files.path('scan')} has {count:,} points"
            raise damaged(files.path(role), f"has {len(labels):,} labels, but {scan}")
        if sample.own_points is None:
            sample.point_labels = labels
        else:
            label_key_scan(sample, labels)

    def read_depth(
        self, files: Files, class_names: tuple[str, ...]
    ) -> tuple[LidarSample, DepthImage]:
        """Return the sample, and a depth image for light curtains. The sample needs no points."""
        sample = self.read(files, class_names)
        return sample, DepthImage.of_scan(sample.points)

    def read_boxes(self, files: Files, class_names: tuple[str, ...]) -> LidarSample:
        """The sample's boxes and classes, if possible without its scan."""
        if files.has("labels") and not files.has("point_labels"):
            return self.with_labels(LidarSample(np.empty((0, 4))), files, class_names)
        return self.read(files, class_names)

    def read_point_labels(self, files: Files) -> Array:
        """Read the points' classes, uint8 [N], without reading the scan."""
        return files.read("point_labels" if files.has("point_labels") else "labels")

    def encode_boxes(
        self, files: Files, names: Sequence[str], boxes: Array, scores: Array
    ) -> bytes:
        return encode_scored_boxes(names, boxes, scores)

    def decode_saved(self, data: bytes, path: str, files: Files) -> tuple[list[str], Array, Array]:
        """Decode a saved prediction into names, boxes and scores. This inverts `encode_boxes`."""
        return decode_scored_boxes(data, path)

    def save_boxes(
        self, files: Files, names: Sequence[str], boxes: Array, scores: Array, folder: Path
    ) -> Path:
        path = folder / f"{files.record.id}.txt"
        write_bytes(path, self.encode_boxes(files, names, boxes, scores))
        return path

    def point_labels_name(self, record: Record) -> str:
        return f"{record.id}.label"

    def decode_point_labels(self, data: bytes, path: str) -> Array:
        """Decode the classes that `save_point_labels` saved."""
        return decode_point_ids(data, path).astype(np.int32)

    def save_point_labels(self, record: Record, labels: Array, folder: Path) -> Path:
        """Save one class, or `IGNORE`, for each point that `read` returns."""
        path = folder / self.point_labels_name(record)
        write_point_ids(path, labels)
        return path


@decoder("datamodules.lidar.folder._read_boxes", corrected=[""])
def decode_boxes(
    data: bytes, path: str, wanted: tuple[str, ...], unit: AngleUnit | None = None
) -> Array:
    """float64 [G,8], from lines `x y z l w h yaw class`, or from a labelling tool's JSON."""
    names, boxes = _named_boxes(data, path, unit)
    boxes[:, 6] = (boxes[:, 6] + np.pi) % (2 * np.pi) - np.pi
    return np.column_stack([boxes, class_numbers(names, wanted)])


def _named_boxes(data: bytes, path: str, unit: AngleUnit | None) -> tuple[list[str], Array]:
    return decode_json_boxes(data, path, unit) if is_json(path) else decode_box_file(data, path)


def class_numbers(names: Iterable[str], wanted: Sequence[str]) -> Array:
    """int64: each name's number in `wanted` from 1, or 0. Like KITTI's devkit, it ignores case."""
    numbers = {name.casefold(): number for number, name in enumerate(wanted, start=1)}
    return np.array([numbers.get(name.casefold(), 0) for name in names], np.int64)
