"""Only a damaged file is to be restored from the download."""

import io

import numpy as np
import pytest
from PIL import Image

from densefeed import DataError
from densefeed.datamodules.image_pipeline import require_size
from densefeed.formats import decode_image
from densefeed.formats.kitti import decode_plane
from densefeed.samples import Record
from densefeed.storage import folder


def encoded(size, kind):
    Image.new("L", size).save(file := io.BytesIO(), kind)
    return file.getvalue()


def test_a_sound_file_gets_another_fix(tmp_path, monkeypatch):
    def forbidden(name, *_):
        raise PermissionError(13, "Permission denied", name)

    def read(fault, value):
        with monkeypatch.context() as patch:
            patch.setattr(folder, fault, value)
            folder.read_file(__file__)

    record = Record("a", {"image": "a.png", "label": "b.png"})
    fixes = {
        "into tiles": lambda: decode_image(encoded((40_000, 1), "PNG"), "a.png"),
        "as PNG": lambda: decode_image(encoded((16, 16), "ICO"), "a.png"),
        "[Rr]esize": lambda: require_size(record, "label", np.zeros((2, 2)), (4, 4)),
        "Correct": lambda: decode_plane(b"1 0 0 0", "a.txt"),
        "Add it": lambda: folder.read_file(tmp_path / "absent"),
        "permissions": lambda: read("_read", forbidden),
        "smaller files": lambda: read("MAX_FILE_BYTES", 10),
    }
    for fix, fail in fixes.items():
        with pytest.raises(DataError, match=fix) as caught:
            fail()
        assert "download" not in str(caught.value)


def test_a_cut_file_is_to_be_restored():
    with pytest.raises(DataError, match="Restore it from the download"):
        decode_image(encoded((16, 16), "PNG")[:-20], "a.png")
