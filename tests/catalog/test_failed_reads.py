"""A file that could not be read once is not remembered as unreadable."""

import numpy as np
import pytest

from densefeed import DataError
from densefeed.catalog import fingerprints
from densefeed.catalog.fingerprints import File, footprints, identical_files
from densefeed.formats.scans import ScanChoice
from densefeed.storage.folder import Folder


@pytest.fixture
def files(tmp_path, monkeypatch):
    """Two copies of one cloud."""
    monkeypatch.setattr(fingerprints, "_UNCACHED_BYTES", 0)
    for name in ("a.npy", "b.npy"):
        np.save(tmp_path / name, np.random.default_rng(0).normal(size=(500, 4)).astype("f4"))
    return [File(Folder(str(tmp_path)), name) for name in ("a.npy", "b.npy")]


def test_copies_are_found_once_the_disk_works_again(files, tmp_path, monkeypatch):
    def fail(*_):
        raise DataError("Input/output error")

    with monkeypatch.context() as patch:
        patch.setattr(Folder, "read", fail)
        assert identical_files([files], tmp_path / "cache") == []
    assert identical_files([files], tmp_path / "cache") == [files]


@pytest.mark.parametrize("earlier", [(5,), (3, ScanChoice(fields=(3, 2, 1)))])
def test_a_footprint_follows_the_settings(files, tmp_path, earlier):
    footprints(files, earlier, tmp_path / "used")
    expected = footprints(files, (4,), tmp_path / "new")
    assert expected.any()
    assert np.array_equal(footprints(files, (4,), tmp_path / "used"), expected)
