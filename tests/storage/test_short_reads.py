"""A network file system may return fewer bytes than a read asks for."""

import os

from densefeed.storage.folder import Folder


def test_a_folder_reads_on_until_it_has_all_the_bytes(tmp_path, monkeypatch):
    (tmp_path / "a").write_bytes(data := bytes(range(100)))
    read, folder = os.read, Folder(str(tmp_path))
    monkeypatch.setattr(os, "read", lambda descriptor, count: read(descriptor, min(count, 7)))
    assert folder.read("a") == data
    assert folder.read("a", 30) == data[30:]
    assert folder.read("a", 30, 20) == data[30:50]
    assert folder.read("a", 90, 20) == data[90:]
    assert folder.read("a", 200) == b""
