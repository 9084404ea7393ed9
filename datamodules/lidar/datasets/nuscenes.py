"""nuScenes' detection task, from its JSON tables."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import numpy as np

from densefeed.datamodules.lidar.base import LidarDataModule
from densefeed.datamodules.lidar.datasets.nuscenes_frames import Frames
from densefeed.datamodules.lidar.datasets.sweeps import (
    Sweeps,
    accumulate,
    relative_motions,
    scan_roles,
    sweep_roles,
)
from densefeed.datamodules.lidar.pipeline import Detections
from densefeed.datamodules.lidar.reader import LidarReader, class_numbers
from densefeed.errors import ConfigError, DataError, warn
from densefeed.formats import nuscenes
from densefeed.formats.points import decode_cloud
from densefeed.loading.files import Files, Role, indexed
from densefeed.samples import Array, LidarSample, Record
from densefeed.settings import Expect, Location
from densefeed.storage.derived import cache_folder
from densefeed.storage.store import Store
from densefeed.storage.tree import Tree
from densefeed.storage.writing import join_files, set_aside, write_bytes

_TRAINVAL, _MINI, _TEST = "v1.0-trainval", "v1.0-mini", "v1.0-test"
_VAL_SCENES = {  # All other scenes of a version are its training split.
    _MINI: "103 916",
    _TRAINVAL: "3 12-18 35-36 38-39 92-110 221 268-278 329-332 344-346 519-524 552-565 625-627"
    " 629-630 632-638 770-771 775 777-778 780-784 794-800 802 904-917 919-931 962-963 966-969"
    " 971-972 1059-1073",
}
_COUNTS = {
    _MINI: {"train": 323, "val": 81},
    _TRAINVAL: {"train": 28130, "val": 6019},
    _TEST: {"test": 6008},
}
_AXES = {  # from the batch's frame to the sensor's
    "right": np.eye(4),
    "forward": np.array([[0.0, -1, 0, 0], [1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]),
}
_NEAR = 1  # A point within this many metres along x and y is on the car itself.
_Version = Annotated[
    str,
    Expect(
        "a folder of labelled tables, such as v1.0-mini (for v1.0-test, use mode=test)",
        lambda name: name not in ("", "test", _TEST),
    ),
]


def val_scenes(version: str) -> set[str]:
    """The names of a version's validation scenes."""
    numbers: list[int] = []
    for span in _VAL_SCENES.get(version, "").split():
        first, _, last = span.partition("-")
        numbers += range(int(first), int(last or first) + 1)
    return {f"scene-{number:04}" for number in numbers}


@dataclass(kw_only=True, eq=False, repr=False)
class NuScenesSettings:
    """The settings of `NuScenesDataModule`.

    Attributes:
        version: The folder of the labelled tables. None means v1.0-trainval, or else v1.0-mini.
        sweeps: The number of scans that are joined into a cloud, including the key frame.
        x_axis: The direction of x. "right", with y forward, is the sensor's own frame.
    """

    version: _Version | None = None
    sweeps: Sweeps = 10
    x_axis: Literal["right", "forward"] = "right"


@dataclass(frozen=True, kw_only=True)
class NuScenesReader(LidarReader):
    """A sample is a key frame, and its id is that frame's token."""

    settings: NuScenesSettings
    num_features: int = 5
    cache_dir: Location | None = field(default=None, repr=False)
    test_split: float | None = field(default=None, repr=False)
    _frames: dict[tuple[str, bool], Frames] = field(default_factory=dict, repr=False, compare=False)

    markers = (
        *(f"{version}/sample.json" for version in (_TRAINVAL, _MINI, _TEST)),
        "samples/LIDAR_TOP",
    )
    folder_name = "nuScenes"
    has_time_lags = True
    labels_points: ClassVar[bool] = False
    """Whether the labels are lidarseg's. They need every point of the key scan, and no boxes."""

    def roles(self) -> dict[str, Role]:
        scan = Role(decode_cloud, (5,))
        return {
            "scan": scan,
            **sweep_roles(scan, self.settings.sweeps),
            "labels": Role(indexed, needed="labelled"),
        }

    def labelled_records(self, tree: Tree) -> Iterator[Record]:
        if version := self._version(tree):
            frames, val = self.frames(tree.store, test=False), val_scenes(version)
            for token, scene in frames.scenes().items():
                files = self._scan_files(frames, token) | {"labels": frames.labels_path}
                split = ("val" if scene in val else "train") if val else ""
                yield Record(token, files, split, scene)

    def test_records(self, tree: Tree) -> Iterator[Record]:
        if tree.holds(f"{_TEST}/sample.json"):
            frames = self.frames(tree.store, test=True)
            for token, scene in frames.scenes().items():
                yield Record(token, self._scan_files(frames, token), scene=scene)

    def official_counts(self) -> dict[str, int]:
        listed = (_COUNTS.get(frames.version, {}) for frames in self._frames.values())
        return {split: count for counts in listed for split, count in counts.items()}

    def layout_advice(self, tree: Tree, test: bool) -> str:
        if test or not tree.holds(_TEST):
            wanted = _TEST if test else f"{_TRAINVAL} or {_MINI}"
            return f"{tree.root} has no tables in {wanted}. Unpack the metadata beside samples/."
        return ""

    def default_classes(self, samples: Iterable[Files]) -> Sequence[str]:
        return nuscenes.CLASSES

    def frames(self, store: Store, test: bool) -> Frames:
        if (key := (store.root, test)) not in self._frames:
            tree = Tree(store)
            version = _TEST if test else self._version(tree)
            boxes, cache = not (test or self.labels_points), cache_folder(self.cache_dir)
            self._frames[key] = Frames(tree, version, boxes, cache, by_scan=self.labels_points)
        return self._frames[key]

    def frames_of(self, files: Files) -> Frames:
        # The samples that `test_split` holds out are in the labelled tables.
        return self.frames(files.store, files.record.split == "test" and self.test_split is None)

    def read(self, files: Files, class_names: tuple[str, ...]) -> LidarSample:
        scans = [files.read(role) for role in scan_roles(self.settings.sweeps) if files.has(role)]
        poses, lags = self.frames_of(files).motion(files.record.id, len(scans))
        motions = _AXES[self.settings.x_axis].T @ relative_motions(poses)
        near = (0 if self.labels_points else _NEAR, _NEAR)
        return self.with_labels(accumulate(scans, motions, lags, 4, near), files, class_names)

    def with_labels(
        self, sample: LidarSample, files: Files, class_names: tuple[str, ...]
    ) -> LidarSample:
        if files.has("labels"):
            labels = self.frames_of(files).labels(files.record.id)
            sample.boxes, sample.velocities = labels.seen_from(self._pose(files))
            sample.classes = class_numbers(labels.names, class_names)
            assert labels.points is not None
            sample.box_points = labels.points[:, 0]
            sample.difficulty = np.where(labels.points.any(1), 0, -1)
        return sample

    def results(self, files: Files, found: Detections) -> nuscenes.GlobalBoxes:
        """Convert detections to the global frame, in which the benchmark takes them."""
        if len(found.scores) > nuscenes.MOST_RESULTS:
            warn(f"nuScenes takes {nuscenes.MOST_RESULTS} boxes a frame, so the best are kept.")
        best = np.sort(np.argsort(-found.scores, kind="stable")[: nuscenes.MOST_RESULTS])
        known = np.zeros((len(found.scores), 2)) if found.velocities is None else found.velocities
        names, velocities = [found.names[k].casefold() for k in best], np.nan_to_num(known[best])
        boxes, scores = found.boxes[best], found.scores[best]
        results = nuscenes.as_results(names, boxes, scores, velocities, self._pose(files))
        if fault := results.fault():
            raise ConfigError(f"The prediction for {files.record.id} {fault}. Leave that box out.")
        return results

    def save_part(self, files: Files, found: Detections, folder: Path) -> Path:
        path = folder / f"{files.record.id}.json"
        write_bytes(path, nuscenes.encode_frame(files.record.id, self.results(files, found)))
        set_aside(folder / nuscenes.RESULTS_FILE)  # An older file would be mistaken for this run's.
        return path

    def join_parts(self, ids: Sequence[str], folder: Path) -> Path | None:
        tokens, path = sorted(ids), folder / nuscenes.RESULTS_FILE
        parts = [folder / f"{token}.json" for token in tokens]
        if absent := join_files(path, parts, nuscenes.results_text(tokens)):
            warn(
                f"{path} is not written, since {absent:,} of the {len(ids):,} samples have no"
                " prediction there. Predict them all, into a folder that all ranks share."
            )
        return None if absent else path

    def _version(self, tree: Tree) -> str:
        """The folder of the labelled tables, or "" if there is none."""
        held = [name for name in tree.folders() if tree.holds(f"{name}/sample.json")]
        chosen = self.settings.version
        asked = [chosen, f"v1.0-{chosen}"] if chosen else [_TRAINVAL, _MINI]
        version = next((name for name in asked if name in held), "")
        if not version and (chosen or set(held) - {_TEST}):
            raise DataError(
                f"{tree.root} has no tables in {chosen or ' or '.join(asked)}. Set"
                f" dataset.version to a folder of tables there: {', '.join(held) or 'it has none'}."
            )
        return version

    def _scan_files(self, frames: Frames, token: str) -> dict[str, str]:
        paths = frames.files(token, self.settings.sweeps)
        return dict(zip(scan_roles(self.settings.sweeps), paths, strict=False))

    def _pose(self, files: Files) -> Array:
        """[4,4], from the batch's frame to the global one."""
        pose = self.frames_of(files).motion(files.record.id, 1)[0][0]
        return np.asarray(pose @ _AXES[self.settings.x_axis])


@dataclass(kw_only=True, eq=False)
class NuScenesDataModule(NuScenesSettings, LidarDataModule):
    """nuScenes' detection task. A point is x, y, z, its intensity and its time lag in seconds.

    A cloud is built as in the devkit. Each scan loses the points within 1 m along both x and y, and
    is moved into the key frame's pose, the newest first. A scene's first clouds have fewer scans,
    whereas CenterPoint and OpenPCDet repeat one. With `sweeps=1`, the folder `sweeps/` may be
    absent.

    Boxes are upright, although the sensor is tilted by about 1.4 degrees, so a box's count of
    points may differ from `num_lidar_pts`. `box_difficulty` is -1 for a box with neither LiDAR nor
    radar points, which is not scored. A velocity is unknown if the object has no other box within
    1.5 s, or if its two neighbours are over 3 s apart.

    In `results.json`, an object is taken to move if its speed exceeds 0.2 m/s.
    """

    reader_class: ClassVar[type[NuScenesReader]] = NuScenesReader

    def check_settings(self) -> None:
        super().check_settings()
        if self.curtain:
            raise ConfigError(
                "A light curtain sees only what lies ahead, and nuScenes has boxes all round the"
                " car. Set curtain=none."
            )
        bounds = self.point_range or (self.voxels.range if self.voxels else None)
        if self.x_axis == "right" and bounds and bounds[0] >= 0:
            warn(
                "The range lies along +x, which in nuScenes is the car's right. To look ahead, set"
                " dataset.x_axis=forward."
            )

    def has_velocities(self) -> bool:
        return not self.reader_class.labels_points

    def conventions(self) -> dict[str, Any]:
        if self.x_axis == "forward":  # All other datasets have x forward, so they can be mixed.
            return super().conventions()
        return super().conventions() | {"x_axis": self.x_axis}
