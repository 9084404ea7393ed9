"""KITTI's label and result text with all its columns, as the benchmark's evaluator reads it."""

from typing import NamedTuple

import numpy as np

from densefeed.errors import DataError
from densefeed.formats.limits import MAX_BOXES
from densefeed.formats.points import parse_numbers
from densefeed.samples import Array
from densefeed.storage.store import PathLike
from densefeed.storage.text import decode_lines


class KittiObjects(NamedTuple):
    """One frame's labels or results in file order, DontCare included.

    Attributes:
        types: Each object's type, in upper or lower case as it was written.
        numbers: float64 [N,14], or [N,15] with a result's score: truncation, occlusion, alpha;
            left, top, right, bottom in pixels; h, w, l, then x, y, z of the base's centre, in
            metres in the rectified camera frame; ry.
    """

    types: tuple[str, ...]
    numbers: Array


def decode_labels(data: bytes, path: PathLike) -> KittiObjects:
    """A label file's objects. Some labelling tools add a score to each line, which is dropped."""
    types, rows = _rows(data, path, "a label has 15")
    return KittiObjects(types, np.array([row[:14] for row in rows]).reshape(-1, 14))


def decode_results(data: bytes, path: PathLike) -> KittiObjects:
    """A result file's objects. If no line has a score, as in a label file, all of them score 1."""
    types, rows = _rows(data, path, "a result has 16, the last being its score")
    if len(set(map(len, rows))) > 1:
        raise DataError(f"{path} has a score on some lines only. End every line with its score.")
    return KittiObjects(types, np.array([[*row, 1.0][:15] for row in rows]).reshape(-1, 15))


def has_scores(data: bytes) -> bool | None:
    """Whether a valid result file has scores. None if it has no objects."""
    lines = decode_lines(data, "A file of results")
    return len(lines[0][1].split()) == 16 if lines else None


def _rows(data: bytes, path: PathLike, expected: str) -> tuple[tuple[str, ...], list[list[float]]]:
    types, rows = [], list[list[float]]()
    for number, line in decode_lines(data, path):
        fields = line.split()
        if len(fields) not in (15, 16):
            raise DataError(
                f"{path} has {len(fields)} fields on line {number}, but {expected}. Give one"
                " object a line, in KITTI's columns with spaces between them."
            )
        if len(rows) == MAX_BOXES:
            raise DataError(f"{path} has over {MAX_BOXES:,} objects. Keep those that score best.")
        types.append(fields[0])
        rows.append(parse_numbers(fields[1:], path, number))
    return tuple(types), rows
