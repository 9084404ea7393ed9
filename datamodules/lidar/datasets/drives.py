"""A drive: a folder of consecutive scans, with their poses and times in text files."""

import posixpath
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from densefeed.catalog.scenes import drive_folder, natural_order
from densefeed.datamodules.lidar.datasets import sweeps
from densefeed.datamodules.lidar.reader import LidarReader
from densefeed.errors import ConfigError, DataError, counted, warn
from densefeed.formats import poses as formats
from densefeed.formats.scans import Scan, in_map_coordinates
from densefeed.loading.files import Files, Role, indexed
from densefeed.samples import Array, LidarSample
from densefeed.storage.tree import Tree

# The time between two scans is a pause if it exceeds both this many usual intervals and seconds.
_PAUSE_STEPS, _PAUSE_SECONDS = 5, 1.0

_FILES = {
    "poses": formats.POSES_FILE,
    "times": formats.TIMES_FILE,
    "calib": formats.CALIBRATION_FILE,
}


def drive_roles(scan: Role, count: int) -> dict[str, Role]:
    """The roles of the earlier scans and of the text files, for clouds of `count` scans."""
    if count == 1:
        return {}
    text = Role(indexed, needed="some", unless=sweeps.WITHOUT_SWEEPS)
    return sweeps.sweep_roles(scan, count) | dict.fromkeys(_FILES, text)


def drive_files(tree: Tree, folder: str, needed: Sequence[str] = ("poses",)) -> dict[str, str]:
    """The text files of the drive in `folder`, by role: those present, and those `needed`."""
    paths = {role: posixpath.join(folder, name) for role, name in _FILES.items()}
    found = {role: tree.find(path) for role, path in paths.items()}
    return {role: found[role] or paths[role] for role in paths if found[role] or role in needed}


@dataclass(frozen=True)
class Drive:
    """The poses and times of a drive's scans.

    Attributes:
        rows: Each scan's row in the arrays, by its path.
        poses: float64 [N,4,4], from the LiDAR to the world.
        times: float64 [N] in seconds.
        pauses: int64 [N]: the number of pauses in the recording before each scan.
        in_camera_frame: Whether the file's poses were a camera's, and were moved to the LiDAR.
    """

    rows: Mapping[str, int]
    poses: Array
    times: Array
    pauses: Array
    in_camera_frame: bool

    @classmethod
    def read(
        cls, tree: Tree, paths: Mapping[str, str], rows: Mapping[str, int], rate: float | None
    ) -> "Drive":
        """`paths` come from `drive_files`. `rate`, in Hz, is used if no file has times."""
        texts = {role: (tree.store.read(p), tree.store.name(p)) for role, p in paths.items()}
        poses, times = formats.decode_poses(*texts["poses"])
        if times is None and "times" in texts:
            times = formats.decode_times(*texts["times"])
            if len(times) != len(poses):
                raise DataError(
                    f"{texts['times'][1]} has {counted(len(times), 'time')}, but"
                    f" {texts['poses'][1]} has {counted(len(poses), 'pose')}. Give each scan one."
                )
        if times is None:
            if not rate:
                raise ConfigError(
                    f"{texts['poses'][1]} has no times, which sweeps and tracks need. Put"
                    f" {formats.TIMES_FILE} beside it, or set dataset.scan_rate to the number of"
                    " scans per second."
                )
            times = np.arange(len(poses)) / rate
        mounting = formats.decode_mounting(*texts["calib"]) if "calib" in texts else None
        if mounting is not None:
            poses = poses @ mounting
        return cls(rows, poses, times, _count_pauses(times), mounting is not None)

    def joined(self, files: Files, scans: Sequence[Scan]) -> LidarSample:
        """Join a record's scans in the key scan's frame. They go back in time, up to a pause."""
        rows = [self.rows[files.record.files[role]] for role in sweeps.scan_roles(len(scans))]
        rows = [row for row in rows if self.pauses[row] == self.pauses[rows[0]]]
        key, scans = scans[0], scans[: len(rows)]
        poses, times = self.poses[rows], self.times[rows]
        origins = np.array([(0, 0, 0) if s.origin is None else s.origin for s in scans], float)
        if in_map_coordinates(origins[0]):  # Such clouds have been moved by their poses already.
            poses[:] = np.eye(4)
        poses[:, :3, 3] += np.einsum("sij,sj->si", poses[:, :3, :3], origins)
        clouds = [_with_field_origin(scan, key.field_origin) for scan in scans]
        motions, values = sweeps.relative_motions(poses), key.points.shape[1]
        sample = sweeps.accumulate(clouds, motions, times[0] - times, values, near=(0, 0))
        sample.origin = key.origin
        if key.field_origin is not None:
            sample.field_origin = np.append(key.field_origin, 0)
        return sweeps.label_key_scan(sample, key.labels)


@dataclass(frozen=True, kw_only=True)
class DriveReader(LidarReader):
    """A reader of drives, which joins `settings.sweeps` scans and adds each point's time lag."""

    settings: Any
    _drives: dict[str, Drive] = field(default_factory=dict, repr=False, compare=False)

    @property
    def point_features(self) -> int:
        return self.num_features + 1 if self.settings.sweeps > 1 else self.num_features

    def drive_of(self, files: Files) -> Drive:
        """The drive of a record's scan. Each process reads its text files once."""
        if (key := posixpath.dirname(files.path("scan"))) not in self._drives:
            self._drives[key] = self.read_drive(files)
        return self._drives[key]

    def read_drive(self, files: Files) -> Drive:
        raise NotImplementedError


def _in_order(paths: Iterable[str]) -> list[str]:
    return sorted(paths, key=lambda path: natural_order(posixpath.splitext(path)[0]))


def drive_in_folder(tree: Tree, scans: Iterable[str], rate: float | None) -> Drive:
    """The drive of these scans, which are all those in one folder. Each has a line of poses."""
    paths = _in_order(scans)
    texts = drive_files(tree, drive_folder(tree, paths[0]))
    rows = {tree.find(path) or path: row for row, path in enumerate(paths)}
    drive = Drive.read(tree, texts, rows, rate)
    if len(drive.poses) != len(paths):
        raise DataError(
            f"{tree.root / texts['poses']} has {counted(len(drive.poses), 'pose')}, but"
            f" {tree.root / posixpath.dirname(paths[0])} has {counted(len(paths), 'cloud')}. Give"
            " each cloud one line, in the order of their names."
        )
    return drive


def sweep_files(
    tree: Tree, clouds: Mapping[str, str], sides: Mapping[str, Hashable], count: int
) -> dict[str, dict[str, str]]:
    """For each id in `clouds`, the files of up to `count` - 1 earlier scans and of its drive.

    Samples with different `sides` may land in different splits. A sample's sweeps end at a scan of
    another side, so that no scan is in two splits. A scan that has no side may join any sample.
    """
    folders: dict[str, dict[str, str]] = defaultdict(dict)
    for name, path in clouds.items():
        folders[posixpath.dirname(path)][path] = name
    found, shortened = {}, []
    for ids in folders.values():
        paths = _in_order(ids)
        texts = drive_files(tree, drive_folder(tree, paths[0]))
        for row, path in enumerate(paths):
            earlier = paths[max(0, row - count + 1) : row][::-1]
            if (side := sides.get(ids[path])) is not None:
                fits = [sides.get(ids[other], side) == side for other in earlier]
                if not all(fits):
                    earlier = earlier[: fits.index(False)]
                    shortened.append(ids[path])
            found[ids[path]] = (
                dict(zip(sweeps.scan_roles(count)[1:], earlier, strict=False)) | texts
            )
    if shortened:
        warn(
            f"Fewer sweeps: {len(shortened):,} of {len(sides):,} samples, such as {shortened[0]},"
            " follow a scan of another split or scene, which they must not include. Long stretches"
            " of a drive in each split keep that number low."
        )
    return found


def _count_pauses(times: Array) -> Array:
    steps = np.diff(times)
    usual = float(np.median(steps)) if len(steps) else 0.0
    is_pause = steps > max(_PAUSE_STEPS * usual, _PAUSE_SECONDS)
    return np.append(0, np.cumsum(is_pause))


def _with_field_origin(scan: Scan, origin: Array | None) -> Array:
    """The scan's points, with the fields after z counted from `origin` in place of their own."""
    own, wanted = (0 if each is None else each for each in (scan.field_origin, origin))
    if not np.any(shift := np.subtract(own, wanted)):
        return scan.points
    points = scan.points.copy()
    points[:, 3:] += shift
    points.flags.writeable = False
    return points
