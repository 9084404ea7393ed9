"""Point clouds, labels for their points, and plain box files."""

import io
import math
import os
from collections.abc import Sequence
from tokenize import TokenError

import numpy as np

from densefeed.errors import DataError
from densefeed.formats.files import (
    MAX_BOXES,
    MAX_POINTS,
    RESTORE,
    PathLike,
    damaged,
    read_bytes,
    read_lines,
    write_bytes,
)
from densefeed.samples import Array

MAX_VALUE = 1e7
"""No number in a label or calibration file is larger, even in map coordinates."""


def read_cloud(path: PathLike, features: int = 4) -> Array:
    """float32 [N,features], from headerless little-endian float32 or from a .npy file."""
    if os.fspath(path).lower().endswith(".npy"):
        return _read_npy(path, features)
    width = 4 * features
    data = read_bytes(path, MAX_POINTS * width)
    if len(data) % width:
        raise DataError(
            f"{path} holds {len(data):,} bytes, which is not a whole number of points with"
            f" {features} float32 values ({width} bytes). If they have another number, give"
            " dataset=lidar_folder that dataset.num_features. Otherwise it is truncated."
            f" {RESTORE}"
        )
    points = np.frombuffer(data, "<f4").reshape(-1, features)
    start = np.abs(points[:256, :3])  # read as float32, every few float64 values give a huge one
    if ((start > MAX_VALUE) & (start < np.inf)).sum() > max(1, len(start) // 16):
        raise DataError(
            f"{path} has coordinates beyond {MAX_VALUE:,.0f} m, so it is not float32 in metres. If"
            " it is float64, save it with astype('<f4') or as .npy; and see that"
            " dataset.num_features fits."
        )
    return points


def _read_npy(path: PathLike, features: int) -> Array:
    data = read_bytes(path)
    stream, npy = io.BytesIO(data), np.lib.format
    try:
        first_version = npy.read_magic(stream) == (1, 0)
        read_header = npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0
        shape, by_column, dtype = read_header(stream)
    except (ValueError, TypeError, LookupError, SyntaxError, TokenError, RecursionError):
        raise damaged(path, "is not a .npy file, or its header is damaged") from None
    if dtype.kind not in "fiu" or len(shape) != 2 or shape[1] != features:
        raise DataError(
            f"{path} holds {dtype} of shape {shape}, but must hold numbers of shape"
            f" (N, {features}). Save it so, or set dataset.num_features to its number of columns."
        )
    if not 0 <= shape[0] <= MAX_POINTS:
        raise damaged(path, f"claims {shape[0]:,} points, outside the limit of {MAX_POINTS:,}")
    if spare := len(data) - stream.tell() - math.prod(shape) * dtype.itemsize:
        misfit = "long" if spare > 0 else "short"
        raise damaged(path, f"is too {misfit} for the {shape[0]:,} points that it claims")
    values = np.frombuffer(data, dtype, math.prod(shape), stream.tell())
    with np.errstate(over="ignore", invalid="ignore"):  # such points are dropped like any NaN
        return values.reshape(shape, order="F" if by_column else "C").astype(np.float32, "C")


def read_point_ids(path: PathLike) -> Array:
    """uint16 [N]: the class ids of a SemanticKITTI .label file, without the instance ids."""
    data = read_bytes(path, MAX_POINTS * 4)
    if len(data) % 4:
        raise damaged(path, f"holds {len(data):,} bytes, not 4 for each point: it is truncated")
    return np.frombuffer(data, "<u2")[::2]


def write_point_ids(path: PathLike, ids: Array) -> None:
    write_bytes(path, ids.astype("<u4").tobytes())


def read_box_file(path: PathLike) -> tuple[list[str], Array]:
    """The names and the float64 [G,7] boxes of lines `x y z l w h yaw name`."""
    names, boxes = [], []
    for number, fields in read_box_lines(path):
        if len(fields) != 8:
            expected = "8: x y z l w h yaw class"
            raise damaged(path, f"has {len(fields)} fields on line {number}, not {expected}")
        box = parse_numbers(fields[:7], path, number)
        check_box_size(box[3:6], path, number)
        names.append(fields[7])
        boxes.append(box)
    return names, np.array(boxes).reshape(-1, 7)


def write_box_file(path: PathLike, names: Sequence[str], boxes: Array, scores: Array) -> None:
    """Write the lines of `read_box_file`, each with its score at the end."""
    lines = (
        f"{' '.join(f'{value:.4f}' for value in box)} {name} {score:.6f}\n"
        for name, box, score in zip(names, boxes, scores, strict=True)
    )
    write_bytes(path, "".join(lines).encode())


def read_box_lines(path: PathLike) -> list[tuple[int, list[str]]]:
    """The fields of each line of a file that holds a box a line, with the line's number."""
    lines = read_lines(path)
    if len(lines) > MAX_BOXES:
        raise damaged(path, f"has {len(lines):,} lines, over the limit of {MAX_BOXES:,} boxes")
    return [(number, line.split()) for number, line in lines]


def parse_numbers(fields: Sequence[str], path: PathLike, line: int) -> list[float]:
    try:
        numbers = list(map(float, fields))
    except ValueError:
        numbers = [math.nan]
    if not sum(map(abs, numbers)) <= MAX_VALUE:  # one test for all, as this runs for every line
        for field in fields:
            if not _is_number(field):
                expected = f"a number within {MAX_VALUE:,.0f} of 0"
                raise damaged(path, f"has {field[:40]!r} on line {line}, where {expected} belongs")
    return numbers


def _is_number(field: str) -> bool:
    try:
        return abs(float(field)) <= MAX_VALUE
    except ValueError:
        return False


def check_box_size(size: Sequence[float], path: PathLike, line: int) -> None:
    if min(size) < 1e-3:
        shown = " x ".join(f"{side:g}" for side in size)
        raise damaged(path, f"has a box of size {shown} on line {line}: a side is under 1 mm")
