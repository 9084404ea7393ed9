"""Point clouds, labels for their points, and plain box files."""

import math
import os
import re
from collections.abc import Sequence

import numpy as np

from densefeed.errors import RESTORE, DataError, damaged
from densefeed.formats import npy
from densefeed.formats.cloud_precision import loses_precision
from densefeed.formats.cloud_width import better_width, follows_beams, has_doubtful_width
from densefeed.formats.decoders import decoder
from densefeed.formats.limits import MAX_BOXES, MAX_POINTS, check_point_count
from densefeed.samples import Array
from densefeed.storage.store import PathLike
from densefeed.storage.text import decode_lines
from densefeed.storage.writing import write_bytes

MAX_VALUE = 1e7
"""No number in a label or calibration file is larger, even in map coordinates."""

SHORTEST_SIDE = 1e-3  # of a box, in metres

_MOST_ROUNDING = 1e-3  # metres; float32 is this precise up to 32 km from the origin
_OTHER_FORMATS = re.compile(
    rb"(?P<PCD># \.PCD|VERSION )|(?P<PLY>ply\r?\n)|(?P<LAS>LASF)|(?P<E57>ASTM-E57)"
    rb"|(?P<zip>PK\x03\x04)|(?P<HDF5>\x89HDF)|(?P<text>[\t\n\r -~]{64})"
)
_OTHER_WIDTH = (
    "save only x, y, z and the intensity, or read them all with dataset=lidar_folder and"
    " dataset.num_features"
)
_KITTI_FIELDS = 15
_TRACK = re.compile("[0-9]{1,15}|-1")  # float64 holds these exactly
_CORRECT = "Correct the line, or leave the sample out with dataset.exclude."


@decoder("formats.points.read_cloud", corrected=["", ".bin"])
def decode_cloud(data: bytes, path: PathLike, features: int = 4) -> Array:
    """float32 [N,features], from headerless little-endian float32, or a .npy file of any name."""
    width, named_npy = 4 * features, os.fspath(path).lower().endswith(".npy")
    if named_npy or data.startswith(npy.SIGNATURE):
        return _decode_npy(data, path, features)
    _check_length(data, path, width)
    if other := _OTHER_FORMATS.match(data):
        raise DataError(
            f"{path} holds {other.lastgroup} data, whatever its name says. Give it its own"
            " extension for dataset=lidar_folder, or save its points with numpy.save."
        )
    if len(data) % width:
        raise DataError(
            f"{path} holds {len(data):,} bytes, which is not a whole number of points with"
            f" {features} float32 values ({width} bytes). If they have another number,"
            f" {_OTHER_WIDTH}. Otherwise it is truncated. {RESTORE}"
        )
    points = np.frombuffer(data, "<f4").reshape(-1, features)
    start = np.abs(points[:256, :3])  # float64 data that is read as float32 has many huge values
    if ((start > MAX_VALUE) & (start < np.inf)).sum() > max(1, len(start) // 16):
        raise DataError(
            f"{path} has coordinates beyond {MAX_VALUE:,.0f} m, so it is not float32 in metres. If"
            " it is float64, save it with numpy.save. Otherwise check that a point has"
            f" {features} values."
        )
    if has_doubtful_width(points) and (better := better_width(points)):
        cause = f"read with {features} values a point, but similar values repeat every {better}"
        fix = f"If a point has {better} values, {_OTHER_WIDTH}={better}."
        # Values also repeat if a sensor fires its beams in turn, but only after whole points.
        if better % features or not follows_beams(points):
            raise DataError(f"{path} is {cause}. {fix} If it has {features}, use numpy.save.")
    return points


def _check_length(data: bytes, path: PathLike, width: int) -> None:
    if len(data) > MAX_POINTS * width:
        raise DataError(
            f"{path} holds {len(data):,} bytes, over the limit of {MAX_POINTS:,} points. Cut it"
            " into tiles."
        )


def check_precision(path: PathLike, xyz: Array) -> None:
    """Refuse [N,3] coordinates that would move when they are converted to a batch's float32."""
    if fault := rounding_fault(xyz):
        raise DataError(
            f"{path} has {fault}. Subtract one nearby origin, such as the sensor's position, from"
            " the scan's points and boxes, as lidar_folder does with dataset.origin."
        )


def rounding_fault(xyz: Array) -> str:
    """A description of how float32 would move [N,3] coordinates, or "" if it keeps them."""
    xyz = xyz[:: 1 + len(xyz) // 256]
    with np.errstate(over="ignore", invalid="ignore"):
        errors = np.abs(xyz.astype(np.float32) - xyz).max(1)
    moved = (errors > _MOST_ROUNDING) & (errors < np.inf)
    if moved.sum() <= len(xyz) // 16:  # a few distant stray returns do not mean map coordinates
        return ""
    by_error = np.flatnonzero(moved)[errors[moved].argsort()]
    typical = by_error[len(by_error) // 2]
    x, y, _ = xyz[typical]
    return (
        f"coordinates near ({x:.0f}, {y:.0f}), which float32 would move by {errors[typical]:.2g} m"
    )


def _decode_npy(data: bytes, path: PathLike, features: int) -> Array:
    header = npy.decode_header(data, path)
    shape, dtype = header.shape, header.dtype
    if dtype.kind not in "fiu" or len(shape) != 2 or shape[1] != features:
        raise DataError(
            f"{path} holds {dtype} of shape {shape}, but must hold numbers of shape"
            f" (N, {features}). Save it in that shape, or use dataset=lidar_folder and set"
            " dataset.num_features to its number of columns."
        )
    check_point_count(path, shape[0])
    values = header.values(data, path)
    if not np.can_cast(dtype, np.float32):
        check_precision(path, values[:, :3])
        for column in range(3, features):
            if loses_precision("", values[:, column]):
                raise DataError(
                    f"{path} has values in column {column}, counting from 0, that float32 cannot"
                    " tell apart. Subtract one nearby number from them, as dataset=lidar_folder"
                    " does."
                )
    with np.errstate(over="ignore", invalid="ignore"):  # points that overflow are dropped later
        return values.astype(np.float32, "C")


def decode_point_ids(data: bytes, path: PathLike) -> Array:
    """uint16 [N]: the class ids of a SemanticKITTI .label file, without the instance ids."""
    _check_length(data, path, 4)
    if len(data) % 4:
        raise damaged(path, f"holds {len(data):,} bytes, not 4 for each point: it is truncated")
    return np.frombuffer(data, "<u2")[::2]


def write_point_ids(path: PathLike, ids: Array) -> None:
    write_bytes(path, ids.astype("<u4").tobytes())


def decode_box_file(data: bytes, path: PathLike) -> tuple[list[str], Array]:
    """The names and the float64 [G,7] boxes of lines `x y z l w h yaw name [vx vy] [track]`."""
    names, rows = _label_lines(data, path)
    return names, rows[:, :7].copy()


def decode_box_motion(data: bytes, path: PathLike) -> Array:
    """float64 [G,6] from the same lines: x, y, z, then vx and vy or NaN, then the track or -1."""
    return _label_lines(data, path)[1][:, [0, 1, 2, 7, 8, 9]]


def _label_lines(data: bytes, path: PathLike) -> tuple[list[str], Array]:
    names, rows, tracks = [], [], set()
    for number, fields in decode_box_lines(data, path):
        if len(fields) == _KITTI_FIELDS:
            raise DataError(
                f"{path} has {len(fields)} fields on line {number}, as KITTI's labels have, and not"
                " 8: x y z l w h yaw class. Use dataset=kitti_object, or in labelCloud, save the"
                " boxes in the format centroid_abs."
            )
        has_track = len(fields) in (9, 11) and _TRACK.fullmatch(fields[-1])
        if not (len(fields) in (8, 10) or has_track):
            raise DataError(
                f"{path} has {len(fields)} fields on line {number}, not 8: x y z l w h yaw class,"
                " with no space in the class's name. Only vx vy, a whole number for the track, or"
                f" both may follow. {_CORRECT}"
            )
        box = parse_numbers(fields[:7], path, number)
        check_box_size(box[3:6], path, number)
        track = int(fields[-1]) if has_track else -1
        velocity = [math.nan, math.nan]
        if len(fields) > 9 and {fields[8].lower(), fields[9].lower()} != {"nan"}:
            velocity = parse_numbers(fields[8:10], path, number)
        if track >= 0 and track in tracks:
            raise DataError(f"{path} has the track {track} again on line {number}. {_CORRECT}")
        tracks.add(track)
        names.append(fields[7])
        rows.append([*box, *velocity, track])
    return names, np.array(rows).reshape(-1, 10)


def decode_scored_boxes(data: bytes, path: PathLike) -> tuple[list[str], Array, Array]:
    """Names, float64 [G,7] boxes and [G] scores. A line with no score, such as a label, gets 1."""
    names, rows = [], []
    for number, fields in decode_box_lines(data, path):
        if len(fields) not in (8, 9):
            raise DataError(
                f"{path} has {len(fields)} fields on line {number}, not 9: x y z l w h yaw class"
                f" score. {_CORRECT}"
            )
        names.append(fields[7])
        rows.append(parse_numbers([*fields[:7], *(fields[8:] or ["1"])], path, number))
    numbers = np.array(rows).reshape(-1, 8)
    return names, numbers[:, :7], numbers[:, 7]


def encode_scored_boxes(names: Sequence[str], boxes: Array, scores: Array) -> bytes:
    """The lines of `decode_box_file`, each with its score at the end."""
    lines = (
        f"{' '.join(f'{value:.4f}' for value in box)} {name} {score:.6f}\n"
        for name, box, score in zip(names, boxes, scores, strict=True)
    )
    return "".join(lines).encode()


def decode_box_lines(data: bytes, path: PathLike) -> list[tuple[int, list[str]]]:
    """The number and the fields of each line, in a file that has one box on each line."""
    lines = decode_lines(data, path)
    if len(lines) > MAX_BOXES:
        raise DataError(
            f"{path} has {len(lines):,} lines, over the limit of {MAX_BOXES:,} boxes. Check that it"
            " holds a box on each line, and not a point."
        )
    return [(number, line.split()) for number, line in lines]


def parse_numbers(fields: Sequence[str], path: PathLike, line: int) -> list[float]:
    try:
        numbers = list(map(float, fields))
    except ValueError:
        numbers = [math.nan]
    if not sum(map(abs, numbers)) <= MAX_VALUE:  # one quick test, since this runs for every line
        for field in fields:
            if not _is_number(field):
                raise DataError(
                    f"{path} has {field[:40]!r} on line {line}, where a number within"
                    f" {MAX_VALUE:,.0f} of 0 belongs. {_CORRECT}"
                )
    return numbers


def _is_number(field: str) -> bool:
    try:
        return abs(float(field)) <= MAX_VALUE
    except ValueError:
        return False


def check_box_size(size: Sequence[float], path: PathLike, line: int) -> None:
    if min(size) < SHORTEST_SIDE:
        shown = " x ".join(f"{side:g}" for side in size)
        raise DataError(
            f"{path} has a box of size {shown} on line {line}: a side is under 1 mm. {_CORRECT}"
        )
