"""nuScenes-lidarseg: a class for each point of nuScenes' key frames."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

import numpy as np

from densefeed.datamodules.lidar.datasets.nuscenes import NuScenesDataModule, NuScenesReader
from densefeed.datamodules.lidar.datasets.sweeps import Sweeps
from densefeed.formats import nuscenes_lidarseg as lidarseg
from densefeed.loading.files import Files, Role
from densefeed.samples import IGNORE, Array, LidarSample, Record
from densefeed.storage.store import Store
from densefeed.storage.tree import Tree
from densefeed.storage.writing import write_bytes


@dataclass(frozen=True, kw_only=True)
class NuScenesLidarsegReader(NuScenesReader):
    """A sample's id is the token of its scan, by which the benchmark names its files."""

    _tables: dict[str, bytes] = field(default_factory=dict, repr=False, compare=False)

    labels_points: ClassVar[bool] = True

    def roles(self) -> dict[str, Role]:
        return super().roles() | {"labels": Role(lidarseg.decode_labels, needed="labelled")}

    def labelled_records(self, tree: Tree) -> Iterator[Record]:
        for record in super().labelled_records(tree):
            version = self.frames(tree.store, test=False).version
            path = f"lidarseg/{version}/{record.id}_lidarseg.bin"
            yield record._replace(files=record.files | {"labels": path})

    def default_classes(self, samples: Iterable[Files]) -> Sequence[str]:
        return lidarseg.CLASSES

    def with_labels(
        self, sample: LidarSample, files: Files, class_names: tuple[str, ...]
    ) -> LidarSample:
        sample.own_points = sample.scan_points
        if files.has("labels"):
            self.add_point_labels(sample, files, "labels")
        return sample

    def read_point_labels(self, files: Files) -> Array:
        return files.read("labels", self._class_table(files.store))

    def _class_table(self, store: Store) -> bytes:
        if store.root not in self._tables:
            path = f"{self.frames(store, test=False).version}/category.json"
            self._tables[store.root] = lidarseg.read_class_table(store, path)
        return self._tables[store.root]

    def point_labels_name(self, record: Record) -> str:
        return f"lidarseg/{_devkit_split(record)}/{record.id}_lidarseg.bin"

    def decode_point_labels(self, data: bytes, path: str) -> Array:
        return lidarseg.decode_prediction(data, path)

    def save_point_labels(self, record: Record, labels: Array, folder: Path) -> Path:
        path = folder / self.point_labels_name(record)
        # The benchmark needs a class for every point, even for one that holds NaN.
        write_bytes(path, np.where(labels == IGNORE, 1, labels + 1).astype(np.uint8).tobytes())
        write_bytes(folder / _devkit_split(record) / "submission.json", lidarseg.SUBMISSION)
        return path


def _devkit_split(record: Record) -> str:
    split = record.split or "val"
    is_mini = record.files.get("labels", "").startswith("lidarseg/v1.0-mini/")
    return f"mini_{split}" if is_mini and split != "test" else split


@dataclass(kw_only=True, eq=False)
class NuScenesLidarsegDataModule(NuScenesDataModule):
    """nuScenes-lidarseg's 16 classes. Points and settings are as for `NuScenesDataModule`.

    The key scan keeps all its points. The points of earlier scans have no labels.

    An id is the scan's token. For the test set, predictions are saved as
    `lidarseg/test/<id>_lidarseg.bin`, with `test/submission.json`.
    """

    sweeps: Sweeps = 1

    reader_class = NuScenesLidarsegReader
    traits: ClassVar[tuple[str, ...]] = ()
