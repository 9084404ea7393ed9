"""The reader for a user's own clouds with boxes."""

import posixpath
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, ClassVar, Literal

import numpy as np

from densefeed.catalog.scenes import INDEPENDENT, scenes_by_pattern
from densefeed.datamodules.dataset import ScenePattern
from densefeed.datamodules.lidar.datasets.drives import (
    Drive,
    DriveReader,
    drive_in_folder,
    drive_roles,
    sweep_files,
)
from densefeed.datamodules.lidar.datasets.folder_layout import (
    MANIFEST_ADVICE,
    NAMED_SUFFIXES,
    PLAIN_SUFFIXES,
    Contents,
    Folders,
    box_files,
    check_compressed_copies,
    folders_of,
    refuse_clouds_elsewhere,
    unread_labels,
)
from densefeed.datamodules.lidar.datasets.folder_velocities import Velocities
from densefeed.datamodules.lidar.datasets.scan_lists import (
    held_out,
    is_surely_cloud,
    unread_clouds,
    warn_of_unread,
    with_splits,
)
from densefeed.datamodules.lidar.datasets.sweeps import Sweeps, scan_roles
from densefeed.datamodules.lidar.reader import decode_boxes
from densefeed.errors import ConfigError, counted, warn
from densefeed.formats.box_json import LABELCLOUD_SETTINGS, AngleUnit, decode_angle_unit, is_json
from densefeed.formats.images import decode_depth
from densefeed.formats.scans import Scan, ScanChoice, decode_scan
from densefeed.loading.files import Files, Role
from densefeed.samples import IGNORE, Array, LidarSample, Record, read_only
from densefeed.settings import Count, Expect, Location, Natural, Positive
from densefeed.storage.tree import Tree
from densefeed.transforms.lidar.curtain.depth import DepthImage

DEPTH_ADVICE = (
    "Depth images need dataset.focal_length in pixels and dataset.depth_unit in metres: 725 and"
    " 0.01 for Virtual KITTI."
)
_FOR_POINT_LABELS = ("point_labels", "classes", "first_value", "ignore_values")
NEVER_IN_KEY = (
    *("fields", "origin", "field_origin", "angle_unit"),
    *("min_iou", "scene_pattern", "manifest", "sweeps", "scan_rate"),
)
NOT_INDEPENDENT = (
    "dataset.scene_pattern is '.*', which lets a seeded split separate neighbouring scans, but"
    " dataset.sweeps joins them. Give a pattern that names drives, or long stretches of them."
)

_Classes = Annotated[
    Sequence[str | Mapping[str, Any]],
    Expect(
        "a list of 1 to 254 different names",
        lambda entries: 0 < len(set(map(str, entries))) == len(entries) < IGNORE,
    ),
]
_Fields = Annotated[
    Sequence[str | Natural],
    Expect("3 to 256 names, such as [x,y,z,intensity]", lambda names: 3 <= len(names) <= 256),
]
_Iou = Annotated[float, Expect("a number above 0, up to 1", lambda iou: 0 < iou <= 1)]
_Origins = Annotated[
    Sequence[int],
    Expect("whole numbers, such as [0,1700000000]", lambda each: all(abs(n) < 4e18 for n in each)),
]
_Position = Annotated[
    tuple[int, int, int], Expect("[x,y,z] in whole metres", lambda xyz: max(map(abs, xyz)) < 1e15)
]


@dataclass(kw_only=True, eq=False, repr=False)
class LidarFolderSettings:
    """The settings of `LidarFolderDataModule`.

    Attributes:
        fields: The names of a point's values in the files, or their columns in a plain `.npy`.
        origin: The position to subtract from points and boxes, in float64. "center" is each cloud's
            median, in whole metres. None centres only the clouds that are too far out for float32.
        field_origin: The value to subtract from each field after z. None subtracts a cloud's median
            from a field that would lose precision in float32, such as a time.
        angle_unit: The unit of labelCloud's angles. None takes it from `labels/_classes.json`.
        point_labels: The field with each point's class, or "file". There are then no boxes, and
            `classes`, `first_value` and `ignore_values` are as for `SegmentationFolderDataModule`.
        focal_length: In pixels. If it is set, scenes are 16-bit `depth/<id>.png` files, not clouds.
        depth_unit: The depth in metres that a stored value of 1 stands for.
        min_iou: The 3D IoU that a detection needs in the scores: one for all classes, or by class.
            The default is 0.7 for vehicles and 0.5 for other classes.
        sweeps: The number of scans in a cloud, including the key scan. Above 1, each drive needs a
            `poses.txt`, and a point's last value is its time lag in seconds. Scans are not joined
            across splits, scenes or pauses, which are steps of over a second and over five times
            the usual step. Clouds in map coordinates are joined without being moved.
        scan_rate: The scans per second of the drives that have no times. Sweeps and tracks need
            one or the other.
        scene_pattern: A regular expression that finds a sample's scene in its id.
        manifest: A table that lists the samples, with a column for each role, in any layout.
    """

    focal_length: Positive | None = None
    depth_unit: Positive | None = None
    point_labels: Annotated[str, Expect("a field's name, or file", bool)] | Count | None = None
    classes: _Classes | None = None
    first_value: Natural = 0
    ignore_values: Sequence[int] | None = None
    fields: _Fields | None = None
    origin: Literal["center"] | _Position | None = None
    field_origin: _Origins | None = None
    angle_unit: AngleUnit | None = None
    min_iou: _Iou | Mapping[str, _Iou] | None = None
    sweeps: Sweeps = 1
    scan_rate: Positive | None = None
    scene_pattern: ScenePattern | None = None
    manifest: Location | None = None


@dataclass(frozen=True, kw_only=True)
class LidarFolderReader(DriveReader):
    """`points/<id>.*`, and `labels/<id>.txt` with lines `x y z l w h yaw class`.

    Each drive may have those two folders. The folders and JSON files of labelCloud and
    SUSTechPOINTS are read too. Without labels, or in a bare folder, the clouds are test data.
    """

    settings: LidarFolderSettings
    velocities: Velocities | None = field(default=None, repr=False, compare=False)

    # Only `focal_length` and `depth_unit` are in the repr. The settings that affect a decoded file
    # enter its cache key as arguments of its role.
    not_in_cache_key: ClassVar[tuple[str, ...]] = (*NEVER_IN_KEY, *_FOR_POINT_LABELS)
    label_role: ClassVar[str] = "labels"
    missing_label: ClassVar[tuple[str, str]] = (
        "box file",
        "If a cloud has no objects, save its empty labels in the labelling tool.",
    )
    """The name of a label file in messages, and the advice for a cloud that lacks one."""

    def __repr__(self) -> str:
        """The repr is a cache key, so it includes the scan rate and the velocities.

        It need not include `sweeps`, because each record lists the files of its sweeps.
        """
        motion = (self.settings.scan_rate, self.velocities)
        return super().__repr__() + (repr(motion) if any(motion) else "")

    @property
    def min_iou(self) -> float | Mapping[str, float] | None:
        return self.settings.min_iou

    def labelled_records(self, tree: Tree) -> Iterator[Record]:
        if not any(tree.holds(folders.labels) for folders in self._layout(tree)):
            return
        found = self.contents(tree)
        if not found.labels:
            return
        suffix = _suffix_of(found.labels, "")
        for record in self.listed_records(found, found.labels):
            folders, name = found.locate(record.id)
            record.files["labels"] = f"{folders.labels}/{name}{suffix}"
            yield record

    def listed_records(self, found: Contents, further_ids: Iterable[str]) -> Iterator[Record]:
        """The training and validation records, with their scan files but no label files yet.

        `further_ids` get a record even without a cloud, so that the cloud is reported as missing.
        """
        tests = set(held_out(found.tree, "test", found.clouds) or ())
        if waiting := [name for name in found.not_labelled_yet() if name not in tests]:
            kind, fix = self.missing_label
            warn(
                f"Test data: {counted(len(waiting), 'cloud')} with no {kind}, such as"
                f" {found.tree.root / found.clouds[waiting[0]]}. {fix}"
            )
        present = {*found.clouds, *further_ids}.difference(tests, waiting)
        return self._records(found, with_splits(found.tree, present))

    def test_records(self, tree: Tree) -> Iterator[Record]:
        found = self.contents(tree)
        unlabelled = found.not_labelled_yet() if found.labels else found.clouds
        ids = held_out(tree, "test", found.clouds) or unlabelled
        for record in self._records(found, ((name, "") for name in ids)):
            if record.id in found.labels:
                record.files[self.label_role] = found.labels[record.id]
            yield record

    def _records(self, found: Contents, splits: Iterable[tuple[str, str]]) -> Iterator[Record]:
        """A record without labels for each pair of an id and its split."""
        sweeps = self._sweep_files(found) if self.settings.sweeps > 1 else {}
        suffix = _suffix_of(found.clouds, ".png" if self.settings.focal_length else ".bin")
        for name, split in splits:
            if (scan := found.clouds.get(name)) is None:
                folders, stem = found.locate(name)
                scan = posixpath.join(folders.clouds, stem + suffix)
            files = {"scan": scan} | sweeps.get(name, {})
            yield Record(name, files, split, scene=name.rpartition("/")[0])

    def _sweep_files(self, found: Contents) -> dict[str, dict[str, str]]:
        # Scans are joined only if they have the same "side": the same listed split and scene.
        sides: dict[str, Hashable] = {}
        if found.labels or self.settings.point_labels not in (None, "file"):
            tests = dict.fromkeys(held_out(found.tree, "test", found.clouds) or (), "test")
            labelled = set(found.clouds).difference(tests, found.not_labelled_yet())
            splits = dict(with_splits(found.tree, labelled))
            pattern, scenes = self.settings.scene_pattern, [""] * len(splits)
            if pattern == INDEPENDENT and not all(splits.values()):
                raise ConfigError(NOT_INDEPENDENT)
            if pattern and pattern != INDEPENDENT:
                scenes = scenes_by_pattern(pattern, splits)
            for name, scene in zip(splits, scenes, strict=True):
                sides[name] = (splits[name], scene)
            sides.update(tests)
        return sweep_files(found.tree, found.clouds, sides, self.settings.sweeps)

    def read_drive(self, files: Files) -> Drive:
        tree, folder = Tree(files.store), posixpath.dirname(files.record.files["scan"])
        scans = self._scans_in(tree, folder, among_clouds=bool(folder))[0]
        paths = scans.values() or [files.record.files["scan"]]
        return drive_in_folder(tree, paths, self.settings.scan_rate)

    def layout_advice(self, tree: Tree, test: bool) -> str:
        found = self.contents(tree)
        if not found.clouds:
            advice = "holds no clouds. They go in points/, as .bin, .npy, .pcd, .ply, .las or .laz."
            return f"{tree.root} {advice} {MANIFEST_ADVICE}"
        if test:
            advice = "holds no test set. List its ids in ImageSets/test.txt, or change mode."
            return f"{tree.root} {advice} {MANIFEST_ADVICE}"
        if found.labels:
            return ""
        fault = f"{tree.root} has no labels/ folder with labels. Use mode=test, or add them."
        if path := next(unread_labels(tree, found.clouds.values()), None):
            fault = (
                f"{tree.root / path} may hold labels, but is not read in that format or location."
            )
        return f"{fault} {self.labels_advice()} {MANIFEST_ADVICE}"

    def labels_advice(self) -> str:
        return (
            "Boxes go in labels/<id>.txt, a line for each: x y z l w h yaw class. A drive's folder"
            " with points/ and labels/ must lie directly in the root. The JSON files of"
            " labelCloud and SUSTechPOINTS are read too, and KITTI's export needs"
            " dataset=kitti_object. If points have classes, set dataset.point_labels to their"
            " field, or to file for files beside the clouds."
        )

    def suffixes(self) -> tuple[str, ...]:
        """The cloud formats by priority. Of files with one stem, only the first format is read."""
        if self.settings.fields:
            return NAMED_SUFFIXES + PLAIN_SUFFIXES
        return PLAIN_SUFFIXES + NAMED_SUFFIXES

    def _layout(self, tree: Tree) -> list[Folders]:
        return folders_of(tree, "depth" if self.settings.focal_length else "points")

    def contents(self, tree: Tree) -> Contents:
        if not self.settings.focal_length and tree.holds("depth") and not tree.holds("points"):
            raise ConfigError(
                f"{tree.root} holds depth images and no points. {DEPTH_ADVICE} {MANIFEST_ADVICE}"
            )
        layout = self._layout(tree)
        scans: dict[str, str] = {}
        unread: list[str] = []
        for each in layout:
            for folder in tree.walk(each.clouds):
                found, others = self._scans_in(tree, folder, among_clouds=bool(each.clouds))
                below = posixpath.join(each.prefix, folder.removeprefix(each.clouds).strip("/"))
                scans |= {posixpath.join(below, stem): path for stem, path in found.items()}
                unread += others
        check_compressed_copies(tree, scans.values())
        warn_of_unread(tree, unread)
        if not scans and tree.holds("labels"):
            refuse_clouds_elsewhere(tree)
        return Contents(tree, layout, scans, self.label_files(tree, layout, scans))

    def label_files(
        self, tree: Tree, layout: list[Folders], clouds: dict[str, str]
    ) -> dict[str, str]:
        """The path of each label file, by its sample's id."""
        return box_files(tree, layout, clouds)

    def _scans_in(
        self, tree: Tree, folder: str, among_clouds: bool
    ) -> tuple[dict[str, str], list[str]]:
        """A folder's scans by their stems, and the paths of its clouds in other formats.

        `among_clouds` says that the folder is meant for clouds, even if none can be read.
        """
        if self.settings.focal_length:
            return tree.by_stem(folder, r"\.png"), []
        found: dict[str, str] = {}
        for suffixes in self.suffixes():
            for stem, path in tree.by_stem(folder, suffixes).items():
                if posixpath.basename(path) not in found:  # x.pcd is a copy of x.pcd.bin.
                    found.setdefault(stem, path)
        unread = unread_clouds(tree, folder, found)
        unread = {stem: path for stem, path in unread.items() if not self.is_label_file(path)}
        found = {stem: path for stem, path in found.items() if not self.is_label_file(path)}
        if found or among_clouds:
            # Clouds in other formats are listed too, so that they are reported as missing.
            suffix = _suffix_of(found, ".bin")
            for stem, path in unread.items():
                if is_surely_cloud(path):
                    found[stem] = posixpath.join(folder, stem + suffix)
        return found, list(unread.values())

    def is_label_file(self, path: str) -> bool:
        """Whether the name of a file in the clouds' folder shows that it holds labels."""
        return False

    @property
    def scan_choice(self) -> ScanChoice:
        settings = self.settings
        return ScanChoice(settings.fields, settings.origin, field_origin=settings.field_origin)

    def roles(self) -> dict[str, Role]:
        chosen = () if self.scan_choice == ScanChoice() else (self.scan_choice,)
        scan = Role(decode_scan, (self.num_features, *chosen))
        roles = super().roles()
        roles["scan"] = Role(decode_depth) if self.settings.focal_length else scan
        if self.settings.angle_unit:
            roles["labels"] = replace(roles["labels"], arguments=(self.settings.angle_unit,))
        return roles | drive_roles(scan, self.settings.sweeps)

    def read(self, files: Files, class_names: tuple[str, ...]) -> LidarSample:
        if self.settings.focal_length:
            sample, depth = self.read_depth(files, class_names)
            sample.points = read_only(depth.cloud(), np.float32)
            return sample
        if self.settings.sweeps > 1:
            return self.with_labels(self._with_sweeps(files), files, class_names)
        if files.roles["scan"].decode is not decode_scan:  # A subclass has another decoder.
            return super().read(files, class_names)
        scan = self.read_scan(files)
        sample = LidarSample(
            scan.points,
            point_labels=scan.labels,
            origin=scan.origin,
            field_origin=scan.field_origin,
        )
        return self.with_labels(sample, files, class_names)

    def _with_sweeps(self, files: Files) -> LidarSample:
        scans, scan = [self.read_scan(files)], files.roles["scan"]
        for role in filter(files.has, scan_roles(self.settings.sweeps)[1:]):
            packed = files.read_with(role, scan.decode, *scan.arguments)
            scans.append(Scan.unpacked(packed, self.num_features, labelled=False))
        return self.drive_of(files).joined(files, scans)

    def with_labels(
        self, sample: LidarSample, files: Files, class_names: tuple[str, ...]
    ) -> LidarSample:
        sample = super().with_labels(sample, files, class_names)
        if self.velocities and sample.boxes is not None:
            sample.velocities = self.velocities.of(files, len(sample.boxes))
        return sample

    def read_box_rows(self, files: Files, class_names: tuple[str, ...]) -> Array:
        path, role = files.record.files["labels"], files.roles["labels"]
        if role.decode is decode_boxes and is_json(path) and not self.settings.angle_unit:
            settings = posixpath.join(posixpath.dirname(path), LABELCLOUD_SETTINGS)
            if files.store.stamp(settings):
                unit = decode_angle_unit(files.store.read(settings), files.store.name(settings))
                return files.read("labels", class_names, unit)
        return super().read_box_rows(files, class_names)

    def read_scan(self, files: Files) -> Scan:
        return Scan.unpacked(files.read("scan"), self.num_features, labelled=False)

    def read_depth(
        self, files: Files, class_names: tuple[str, ...]
    ) -> tuple[LidarSample, DepthImage]:
        if not (self.settings.focal_length and self.settings.depth_unit):
            return super().read_depth(files, class_names)
        depth = DepthImage(files.read("scan"), self.settings.depth_unit, self.settings.focal_length)
        return self.with_labels(LidarSample(np.empty((0, 4))), files, class_names), depth


def _suffix_of(paths: Mapping[str, str], default: str) -> str:
    """The suffix of the first path. A missing file is reported with it."""
    return next((posixpath.splitext(path)[1] for path in paths.values()), default)
