"""`command=check` tells a damaged JPEG from an unusual one, whatever libjpeg's message says."""

import io

import pytest
import simplejpeg
from PIL import Image

from tests.support.checking import PHOTO, check, voc

END, RESTART, SCAN = b"\xff\xd9", b"\xff\xd1", b"\xff\xda"


def before(marker, added=b"", removed=0):
    def edit(data):
        at = data.rindex(marker)
        return data[: at - removed] + added + data[at:]

    return edit


@pytest.mark.parametrize(
    ("options", "edit", "severity"),
    [
        ({}, before(END, removed=60), "error"),
        ({}, before(END, added=bytes(range(200))), "error"),
        ({"progressive": True}, before(b"\xff\xc4", removed=30), "error"),
        ({"restart_marker_rows": 1}, before(RESTART, removed=30), "error"),
        ({"restart_marker_rows": 1}, before(RESTART, added=bytes(200)), "error"),
        ({"progressive": True}, before(END, added=bytes(14)), "warning"),
        ({}, before(END, added=bytes(14)), "warning"),
        ({}, before(SCAN, added=bytes(200)), "warning"),
        ({"restart_marker_rows": 1}, before(RESTART, added=bytes(14)), "warning"),
    ],
)
def test_only_damaged_pixels_are_an_error(tmp_path, monkeypatch, options, edit, severity):
    def reworded(*arguments, decode=simplejpeg.decode_jpeg, **keywords):
        try:
            return decode(*arguments, **keywords)
        except ValueError:
            raise ValueError("Another release's words") from None

    monkeypatch.setattr(simplejpeg, "decode_jpeg", reworded)
    dm, saved = voc(tmp_path), io.BytesIO()
    Image.open(tmp_path / PHOTO).save(saved, "JPEG", quality=95, **options)
    (tmp_path / PHOTO).write_bytes(edit(saved.getvalue()))
    assert [finding["severity"] for finding in check(dm)] == [severity]
