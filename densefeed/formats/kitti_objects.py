"""KITTI's label and result text with all its columns, as the benchmark's evaluator reads it."""

from typing import NamedTuple

import numpy as np

from densefeed.errors import DataError
from densefeed.formats.limits import MAX_BOXES
from densefeed.formats.points import parse_numbers
from densefeed.samples import Array
from densefeed.storage.store import PathLike
from densefeed.storage.text import decode_text


class KittiObjects(NamedTuple):
    """One frame's labels or results in file order, DontCare included.

    Attributes:
        types: Each object's type, in any case.
        numbers: float64 [N,14], or [N,15] with a result's score: truncation, occlusion, alpha;
            left, top, right, bottom in pixels; h, w, l, then x, y, z of the base's centre, in
            metres in the rectified camera frame; ry.
    """

    types: tuple[str, ...]
    numbers: Array


def decode_labels(data: bytes, path: PathLike) -> KittiObjects:
    """A score after a label, as some labelling tools write one, is dropped."""
    types, rows = _rows(data, path, "a label has 15")
    return KittiObjects(types, np.array([row[:14] for row in rows]).reshape(-1, 14))


def decode_results(data: bytes, path: PathLike) -> KittiObjects:
    """Lines with no score, such as a label file's, score 1, unless other lines have one."""
    types, rows = _rows(data, path, "a result has 16, the last being its score")
    if len(set(map(len, rows))) > 1:
        raise DataError(f"{path} has a score on some lines only. End every line with its score.")
    return KittiObjects(types, np.array([[*row, 1.0][:15] for row in rows]).reshape(-1, 15))


def has_scores(data: bytes) -> bool | None:
    """Of a file that `decode_results` takes. None if it has no objects."""
    lines = map(str.split, decode_text(data, "A file of results").splitlines())
    return next((len(fields) == 16 for fields in lines if fields), None)


def _rows(data: bytes, path: PathLike, expected: str) -> tuple[tuple[str, ...], list[list[float]]]:
    lines = decode_text(data, path).splitlines()
    types: list[str] = []
    rows: list[list[float]] = []
    for number, fields in enumerate(map(str.split, lines), start=1):
        if not fields:
            continue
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
