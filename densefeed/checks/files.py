"""Faults that show in a file's bytes, but not in the decoded sample."""

import io
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import simplejpeg
from PIL.JpegImagePlugin import JpegImageFile

from densefeed.checks.findings import Problem
from densefeed.errors import RESTORE, DataError
from densefeed.formats import kitti
from densefeed.formats.points import decode_box_file
from densefeed.loading.files import Files, indexed

# Some encoders leave up to 16 spare bytes after a complete image, and libjpeg reads 8 bytes ahead.
_MOST_SPARE_BYTES = 24
_MOST_RUNS_TRIED = 100  # each takes one decoding
_END_OF_IMAGE, _HUFFMAN_TABLE = b"\xff\xd9", b"\xff\xc4"
# The position of a marker that ends a run of coded pixels: a table, a restart, the end, or a scan.
_END_OF_RUN = re.compile(rb"(?=\xff[\xc4\xd0-\xd7\xd9\xda])")
_MOST_RADIANS = 4 * math.pi  # a yaw need not be wrapped


def file_problems(files: Files, sample: Any) -> Iterator[Problem]:
    for role in filter(files.has, files.record.files):
        if files.roles[role].decode is indexed:
            continue
        if files.path(role).lower().endswith((".jpg", ".jpeg", ".jfif")):
            yield from _corrupt_jpeg(files, role)
        elif role == "labels" and getattr(sample, "boxes", None) is not None:
            yield from _degrees(files, role)


def _corrupt_jpeg(files: Files, role: str) -> Iterator[Problem]:
    """Decode strictly, because OpenCV and Pillow silently fill in a damaged JPEG."""
    try:
        data = files.data(role)
        is_cmyk = simplejpeg.decode_jpeg_header(data, strict=False)[2] in ("CMYK", "YCCK")
    except (ValueError, KeyError, DataError):  # another format, or a rare variant of JPEG
        return
    try:
        simplejpeg.decode_jpeg(data, "CMYK" if is_cmyk else "GRAY", min_height=1, min_width=1)
    except ValueError as error:
        fix = "Look at the image, and if it is intact, save it again."
        problem = Problem("warning", role, f"may be damaged ({error})", fix)
        with suppress(ValueError, SyntaxError):  # simplejpeg or Pillow finds a fault in the header
            if _has_damaged_pixels(data, "CMYK" if is_cmyk else "RGB"):
                problem = Problem("error", role, f"decodes to a damaged image ({error})", RESTORE)
        yield problem


def _has_damaged_pixels(data: bytes, colors: str) -> bool:
    """Whether a run of coded pixels is too short, or far too long, for its part of the image.

    Strict decoding fails for harmless irregularities too. So this edits the file, and compares the
    images that lenient decoding gives.
    """
    image, file = simplejpeg.decode_jpeg(data, colors, strict=False), io.BytesIO(data)
    JpegImageFile(file)  # It reads only the header, which may hold a thumbnail's markers.
    header, body = data[: file.tell()], data[file.tell() :].partition(_END_OF_IMAGE)[0]
    runs = _END_OF_RUN.split(body)

    def is_unchanged(edited: list[bytes]) -> bool:
        whole = b"".join([header, *edited, _END_OF_IMAGE])
        return np.array_equal(simplejpeg.decode_jpeg(whole, colors, strict=False), image)

    # Added bytes change the image only if the decoder had run out of data.
    if not is_unchanged([run.rstrip(b"\xff") + b"\x55" * 64 for run in runs]):
        return True
    # Removed bytes leave the image unchanged only if the decoder had finished before them.
    for number in np.argsort([-len(run) for run in runs])[:_MOST_RUNS_TRIED]:
        run = runs[number]
        if len(run) > 2 * _MOST_SPARE_BYTES and not run.startswith(_HUFFMAN_TABLE):
            shortened = [*runs[:number], run[: -_MOST_SPARE_BYTES - 1], *runs[number + 1 :]]
            if is_unchanged(shortened):
                return True
    return False


def _degrees(files: Files, role: str) -> Iterator[Problem]:
    """Check the raw angles. The readers wrap them, after which degrees look like radians."""
    for read in (kitti.decode_labels, decode_box_file):
        with suppress(DataError):  # the file has the other format
            boxes = read(files.data(role), files.path(role))[1]
            yaw = abs(boxes[:, 6]).max(initial=0)
            if yaw > _MOST_RADIANS:
                cause = f"has a box that is turned by {yaw:g}, which looks like degrees"
                yield Problem("error", role, cause, "Give every file's angles in radians.")
