"""Faults that a file shows, and that the sample read from it no longer does."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import simplejpeg

from densefeed.checks.examination import Problem
from densefeed.errors import RESTORE, DataError
from densefeed.formats import kitti
from densefeed.formats.points import decode_box_file
from densefeed.loading.files import Files, indexed

_MOST_PADDING = 16  # some encoders leave a few spare bytes after whole pixels
_AFTER_PIXELS = [f"d{digit}" for digit in "012345679"]  # the markers for a restart and the end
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
    """OpenCV and Pillow fill in what is damaged, and tell their caller nothing."""
    try:
        data = files.data(role)
        inks = simplejpeg.decode_jpeg_header(data, strict=False)[2] in ("CMYK", "YCCK")
        simplejpeg.decode_jpeg(data, "CMYK" if inks else "GRAY", min_height=1, min_width=1)
    except (ValueError, KeyError, DataError) as error:
        if "Corrupt JPEG" not in (text := str(error)):  # a rare kind, which the reader took
            return
        spare = re.search(r"(\d+) extraneous bytes before marker 0x(..)", text)
        if spare and (int(spare[1]) <= _MOST_PADDING or spare[2] not in _AFTER_PIXELS):
            fix = "Look at the picture, and if it is whole, save it again."
            yield Problem("warning", role, f"may be damaged ({text})", fix)
        else:
            yield Problem("error", role, f"decodes to a damaged picture ({text})", RESTORE)


def _degrees(files: Files, role: str) -> Iterator[Problem]:
    """The readers wrap angles, after which degrees look like radians."""
    for read in (kitti.decode_labels, decode_box_file):
        with suppress(DataError):  # the other format
            if (
                yaw := abs(read(files.data(role), files.path(role))[1][:, 6]).max(initial=0)
            ) > _MOST_RADIANS:
                cause = f"has a box that is turned by {yaw:g}, which looks like degrees"
                yield Problem("error", role, cause, "Give every file's angles in radians.")
