"""The text files of a drive: its poses in KITTI's or TUM's format, its times, and its mounting."""

import numpy as np

from densefeed.errors import DataError
from densefeed.formats.nuscenes_tables import rotations
from densefeed.samples import Array
from densefeed.storage.store import PathLike
from densefeed.storage.text import decode_lines

POSES_FILE, TIMES_FILE, CALIBRATION_FILE = "poses.txt", "times.txt", "calib.txt"

_KITTI, _TUM = 12, 8  # numbers on a line
_POSE_LINE = (
    "Give each scan a line of numbers with spaces between them: the 12 of a 3x4 matrix, row by row"
    " (KITTI), or time x y z qx qy qz qw (TUM)."
)
_TIME_LINE = "Give each scan a line with its time in seconds."
_ROUNDING = 0.01  # how far a rotation's rounded numbers may be from a true rotation's
# A larger Unix time, or a longer median step between scans, must be in a finer unit than seconds.
_LATEST, _LONGEST_STEP = 1e11, 10

_Lines = list[tuple[int, str]]


def decode_poses(data: bytes, path: PathLike) -> tuple[Array, Array | None]:
    """float64 [N,4,4] poses from the sensor to the world, and TUM's [N] times in seconds."""
    lines = _lines(data, path, _POSE_LINE)
    if len(lines[0][1].split()) != _TUM:
        return _matrices(lines, path, _POSE_LINE), None
    rows = _numbers(lines, _TUM, path, _POSE_LINE)
    is_unit = abs(np.linalg.norm(rows[:, 4:], axis=1) - 1) < _ROUNDING
    _require(is_unit, lines, path, "a quaternion whose length is not 1", _POSE_LINE)
    poses = np.tile(np.eye(4), (len(rows), 1, 1))
    poses[:, :3, :3], poses[:, :3, 3] = rotations(rows[:, [7, 4, 5, 6]]), rows[:, 1:4]
    return poses, _checked_times(rows[:, 0], lines, path)


def decode_times(data: bytes, path: PathLike) -> Array:
    """float64 [N], in seconds."""
    lines = _lines(data, path, _TIME_LINE)
    return _checked_times(_numbers(lines, 1, path, _TIME_LINE)[:, 0], lines, path)


def decode_mounting(data: bytes, path: PathLike) -> Array | None:
    """float64 [4,4] from the LiDAR to the camera: the line `Tr` of KITTI's odometry, if any."""
    fix = "Give Tr the 12 numbers of a 3x4 matrix, with spaces between them."
    for number, line in _lines(data, path, fix):
        key, _, numbers = " ".join(line.replace(":", " ").split()).partition(" ")
        if key.casefold() == "tr":
            return np.asarray(_matrices([(number, numbers)], path, fix)[0])
    return None


def _lines(data: bytes, path: PathLike, fix: str) -> _Lines:
    lines = [(number, line) for number, line in decode_lines(data, path) if line[0] != "#"]
    if not lines:
        raise DataError(f"{path} is empty. {fix}")
    return lines


def _numbers(lines: _Lines, width: int, path: PathLike, fix: str) -> Array:
    rows = np.empty((len(lines), width))
    for row, (number, line) in zip(rows, lines, strict=True):
        if len(fields := line.split()) != width:
            raise DataError(f"{path} has {len(fields)} fields on line {number}. {fix}")
        try:
            row[:] = list(map(float, fields))
        except ValueError as error:
            raise DataError(f"{path} has text on line {number} ({error!s:.80}). {fix}") from None
    finite = np.asarray(np.isfinite(rows).all(1))
    _require(finite, lines, path, "NaN or an infinite value", fix)
    return rows


def _matrices(lines: _Lines, path: PathLike, fix: str) -> Array:
    poses = np.tile(np.eye(4), (len(lines), 1, 1))
    poses[:, :3] = _numbers(lines, _KITTI, path, fix).reshape(-1, 3, 4)
    rotation = poses[:, :3, :3].clip(-2, 2)  # A huge value must not overflow.
    is_rigid = abs(rotation @ rotation.transpose(0, 2, 1) - np.eye(3)).max((1, 2)) < _ROUNDING
    fault = "a matrix whose first three columns are not a rotation"
    _require(is_rigid & (np.linalg.det(rotation) > 0), lines, path, fault, fix)
    return poses


def _checked_times(times: Array, lines: _Lines, path: PathLike) -> Array:
    _require(abs(times) < _LATEST, lines, path, "a time too large for seconds", _TIME_LINE)
    fix = "List the scans in order, and write their times with all decimals."
    rises = np.diff(times, prepend=-np.inf) > 0
    _require(rises, lines, path, "a time that is not later than the one before", fix)
    if len(times) > 1 and (step := np.median(np.diff(times))) > _LONGEST_STEP:
        raise DataError(
            f"{path} has {step:g} seconds between most scans, so its times seem to be in"
            f" milliseconds or a finer unit. {_TIME_LINE}"
        )
    return times


def _require(passed: Array, lines: _Lines, path: PathLike, fault: str, fix: str) -> None:
    if not passed.all():
        raise DataError(f"{path} has {fault} on line {lines[passed.argmin()][0]}. {fix}")
