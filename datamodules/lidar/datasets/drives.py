"""A drive: a folder of consecutive scans, with their poses and times in text files."""

import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from densefeed.datamodules.lidar.datasets import sweeps
from densefeed.errors import DataError, counted
from densefeed.formats import poses as formats
from densefeed.formats.scans import Scan, in_map_coordinates
from densefeed.loading.files import Files, Role, indexed
from densefeed.samples import Array, LidarSample
from densefeed.storage.tree import Tree

KITTI_RATE = 10  # scans per second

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
        times: float64 [N] in seconds, or None if no file gives them.
        in_camera_frame: Whether the file's poses were a camera's, and were moved to the LiDAR.
    """

    rows: Mapping[str, int]
    poses: Array
    times: Array | None
    in_camera_frame: bool

    @classmethod
    def read(cls, tree: Tree, paths: Mapping[str, str], rows: Mapping[str, int]) -> "Drive":
        """`paths` are the result of `drive_files`."""
        texts = {role: (tree.store.read(p), tree.store.name(p)) for role, p in paths.items()}
        poses, times = formats.decode_poses(*texts["poses"])
        if times is None and "times" in texts:
            times = formats.decode_times(*texts["times"])
            if len(times) != len(poses):
                raise DataError(
                    f"{texts['times'][1]} has {counted(len(times), 'time')}, but"
                    f" {texts['poses'][1]} has {counted(len(poses), 'pose')}. Give each scan one."
                )
        mounting = formats.decode_mounting(*texts["calib"]) if "calib" in texts else None
        if mounting is not None:
            poses = poses @ mounting
        return cls(rows, poses, times, mounting is not None)

    def motion(self, paths: Sequence[str], rate: float) -> tuple[Array, Array]:
        """These scans' [S,4,4] poses and [S] times. `rate` counts only if there are no times."""
        rows = np.array([self.rows[path] for path in paths])
        return self.poses[rows], rows / rate if self.times is None else self.times[rows]

    def joined(self, files: Files, scans: Sequence[Scan], rate: float) -> LidarSample:
        """A record's scans, newest first, as one cloud in the first one's frame."""
        key, paths = scans[0], [files.record.files[role] for role in sweeps.scan_roles(len(scans))]
        poses, times = self.motion(paths, rate)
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


def _with_field_origin(scan: Scan, origin: Array | None) -> Array:
    """The scan's points, with the fields after z counted from `origin` in place of their own."""
    own, wanted = (0 if each is None else each for each in (scan.field_origin, origin))
    if not np.any(shift := np.subtract(own, wanted)):
        return scan.points
    points = scan.points.copy()
    points[:, 3:] += shift
    points.flags.writeable = False
    return points
