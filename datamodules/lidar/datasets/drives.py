"""A drive: a folder of consecutive scans, with their poses and times in text files."""

import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from densefeed.datamodules.lidar.datasets import sweeps
from densefeed.errors import ConfigError, DataError, counted
from densefeed.formats import poses as formats
from densefeed.formats.scans import Scan, in_map_coordinates
from densefeed.loading.files import Files, Role, indexed
from densefeed.samples import Array, LidarSample
from densefeed.storage.tree import Tree

# A step is a pause if it is longer than this many usual steps, and than this many seconds.
_PAUSE_STEPS, _PAUSE_SECONDS = 5, 1.0

_FILES = {
    "poses": formats.POSES_FILE,
    "times": formats.TIMES_FILE,
    "calib": formats.CALIBRATION_FILE,
}


def drive_roles(scan: Role, count: int) -> dict[str, Role]:
    """The roles that a record needs for `count` scans in a cloud, besides the key scan's."""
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
        """`paths` come from `drive_files`. `rate` is the scans a second, if no file has times."""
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
                    f" {formats.TIMES_FILE} beside it, or set dataset.scan_rate to the scans a"
                    " second."
                )
            times = np.arange(len(poses)) / rate
        mounting = formats.decode_mounting(*texts["calib"]) if "calib" in texts else None
        if mounting is not None:
            poses = poses @ mounting
        return cls(rows, poses, times, _count_pauses(times), mounting is not None)

    def joined(self, files: Files, scans: Sequence[Scan]) -> LidarSample:
        """A record's scans, newest first and back to a pause, as one cloud in the first's frame."""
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
