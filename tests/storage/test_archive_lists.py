"""A list of archives: which of them a read asks, and what happens where they disagree."""

import pickle
import warnings

import pytest

from densefeed import DataWarning
from densefeed.storage.archive_index import ArchiveIndex
from densefeed.storage.locations import store_at
from tests.support.packing import pack
from tests.support.trees import save


def packed(path, files):
    """An archive, or a folder if `path` has no suffix."""
    folder = path.with_suffix("")
    for name, content in files.items():
        save(folder / name, content)
    return pack(folder, path) if path.suffix else folder


@pytest.mark.parametrize("layout", ["scene{0}/left/a", "images/{0}", "{0}"])
def test_a_read_asks_only_the_archive_that_has_the_file(layout, tmp_path, monkeypatch):
    files = {layout.format(number): b"%d" % number for number in range(20)}
    roots = [packed(tmp_path / f"{n}.zip", dict([file])) for n, file in enumerate(files.items())]
    store = pickle.loads(pickle.dumps(store_at(roots)))
    assert {path: store.read(path) for path in files} == files
    asked, find = set(), ArchiveIndex.find
    monkeypatch.setattr(
        ArchiveIndex, "find", lambda index, key: asked.add(index) or find(index, key)
    )
    path = layout.format(7)
    assert (store.read(path), store.stamp(path).size, store.stamp(f"{path}x")) == (b"7", 1, None)
    assert len(asked) == 1


def test_a_file_that_is_added_to_a_listed_folder_is_seen(tmp_path):
    store = store_at(
        [packed(tmp_path / "a.zip", {"d/x": b"1"}), packed(tmp_path / "b", {"y": b""})]
    )
    assert store.stamp("d/new") is None
    save(tmp_path / "b/d/new", b"2")
    assert (set(store.names("d")), store.read("d/new")) == ({"x", "new"}, b"2")


@pytest.mark.parametrize(
    ("first", "second"), [("a.zip", "b.zip"), ("a.tar", "b.zip"), ("a.zip", "b"), ("a", "b.tar")]
)
def test_files_of_one_size_are_compared(first, second, tmp_path):
    earlier = packed(tmp_path / first, {"d/same": b"abc", "d/x": b"old", "d/y": b"1"})
    later = packed(tmp_path / second, {"d/same": b"abc", "d/x": b"new"})
    store = store_at([earlier, later, packed(tmp_path / "c.zip", {"d/y": b"2"})])
    with warnings.catch_warnings(action="error"):
        assert store.read("d/same") == b"abc"
    with pytest.warns(DataWarning, match=rf"{second}/d/x differs from .*{first}/d/x"):
        assert store.read("d/x") == b"new"
    with pytest.warns(DataWarning, match=rf"c\.zip/d/y differs from .*{first}/d/y"):
        assert store.read("d/y") == b"2"
