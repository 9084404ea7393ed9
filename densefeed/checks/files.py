"""Faults that show in a file's bytes, but not in the decoded sample."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import simplejpeg

from densefeed.checks.findings import Problem
from densefeed.errors import RESTORE, DataError
from densefeed.formats import kitti
from densefeed.formats.points import decode_box_file
from densefeed.loading.files import Files, indexed

_MOST_PADDING = 16  # some encoders leave a few spare bytes after a complete image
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
    """Decode strictly, because OpenCV and Pillow silently fill in a damaged JPEG."""
    try:
        data = files.data(role)
        is_cmyk = simplejpeg.decode_jpeg_header(data, strict=False)[2] in ("CMYK", "YCCK")
        simplejpeg.decode_jpeg(data, "CMYK" if is_cmyk else "GRAY", min_height=1, min_width=1)
    except (ValueError, KeyError, DataError) as error:
        # simplejpeg raises a plain ValueError for all of libjpeg's warnings, even harmless ones,
        # so only the text tells damage from a rare variant that the reader accepts.
        if "Corrupt JPEG" not in (text := str(error)):
            return
        spare = re.search(r"(\d+) extraneous bytes before marker 0x(..)", text)
        if spare and (int(spare[1]) <= _MOST_PADDING or spare[2] not in _AFTER_PIXELS):
            fix = "Look at the image, and if it is intact, save it again."
            yield Problem("warning", role, f"may be damaged ({text})", fix)
        else:
            yield Problem("error", role, f"decodes to a damaged image ({text})", RESTORE)


def _degrees(files: Files, role: str) -> Iterator[Problem]:
    """Check the raw angles. The readers wrap them, after which degrees look like radians."""
    for read in (kitti.decode_labels, decode_box_file):
        with suppress(DataError):  # the file has the other format
            boxes = read(files.data(role), files.path(role))[1]
            yaw = abs(boxes[:, 6]).max(initial=0)
            if yaw > _MOST_RADIANS:
                cause = f"has a box that is turned by {yaw:g}, which looks like degrees"
                yield Problem("error", role, cause, "Give every file's angles in radians.")
