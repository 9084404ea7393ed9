"""Zips and tars are read in place, and give what they would give unpacked."""

import bz2
import gzip
import io
import lzma
import pickle
import random
import shutil
import stat
import struct
import tarfile
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

import densefeed
from densefeed import ConfigError, DataError
from densefeed import datamodules as D
from densefeed.errors import DataWarning
from densefeed.storage.folder import Folder
from densefeed.storage.locations import store_at
from tests.support import trees
from tests.support.packing import TASKS, contents, data, epoch, folder_of, pack

METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)


def archive_of(path, files, method=zipfile.ZIP_STORED):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", method) as file:
            for name, content in files.items():
                file.writestr(name, content)
        return path
    with tarfile.open(path, "w") as file:
        for name, content in files.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            file.addfile(info, io.BytesIO(content))
    return path


def overwrite(path, place, content):
    whole = bytearray(path.read_bytes())
    whole[place : place + len(content)] = content
    path.write_bytes(whole)


@pytest.mark.parametrize("name", ["a.zip", "a.tar"])
@pytest.mark.parametrize("task", TASKS)
def test_an_archive_gives_the_folders_batches(task, name, tmp_path):
    archive = pack(folder := folder_of(task), tmp_path / name, "download", zipfile.ZIP_DEFLATED)
    expected = epoch(data(task, folder))
    for workers in ("thread", "process"):
        assert epoch(data(task, archive, worker_type=workers)) == expected
    assert list(tmp_path.iterdir()) == [archive]


@pytest.mark.parametrize(
    ("dataset", "folder", "name"),
    [
        ("sintel", "flow/MPI-Sintel", "a.zip"),
        ("voc2012", "segmentation/VOC2012", "a.tar"),
        ("kitti_object", "lidar/KITTI", "a.zip"),
    ],
)
def test_real_samples_read_the_same(dataset, folder, name, real_data, tmp_path):
    def first(root):
        dm = densefeed.load(f"dataset={dataset}", f"dataset.root={root}", "mode=val_notrain")
        return dm.ids("val"), contents(next(iter(dm.val_dataloader())))

    assert first(pack(real_data / folder, tmp_path / name)) == first(real_data / folder)


def test_a_list_of_archives_and_folders_is_one_tree(tmp_path):
    folder = folder_of("lidar")
    shutil.copytree(folder / "ImageSets", tmp_path / "lists/ImageSets")
    names = {"velodyne": "a.zip", "calib": "b ü.zip", "label_2": "c.tar", "image_2": "d.zip"}
    parts = [pack(folder, tmp_path / name, only=part) for part, name in names.items()]
    parts.append(tmp_path / "lists")
    assert epoch(data("lidar", parts)) == epoch(data("lidar", folder))
    typed = densefeed.load("dataset=kitti_object", f"dataset.root=[{','.join(map(str, parts))}]")
    assert typed.ids("val") == D.KittiObjectDataModule(root=folder).ids("val")
    with pytest.raises(DataError, match=r"e\.zip is neither a folder nor an archive"):
        data("lidar", [*parts, tmp_path / "e.zip"]).setup()
    with pytest.raises(DataError, match=r"is missing, as is the whole folder .*training/calib"):
        data("lidar", [parts[0], *parts[2:]]).setup()


def test_the_later_archive_of_a_list_wins(tmp_path):
    first = archive_of(tmp_path / "a.zip", {"x": b"old", "y": b"kept"})
    store = store_at([first, archive_of(tmp_path / "b.tar", {"x": b"newer"})])
    with pytest.warns(DataWarning, match=r"b\.tar/x differs from .*a\.zip/x"):
        assert (store.read("x"), store.read("y")) == (b"newer", b"kept")


def test_voc_and_sbd_are_read_from_their_two_downloads(tmp_path):
    trees.voc(tmp_path / "both/voc")
    trees.sbd(tmp_path / "both/sbd")
    archives = [pack(tmp_path / "both" / name, tmp_path / f"{name}.tar") for name in ("voc", "sbd")]
    packed, plain = (
        D.VocAugDataModule(root=r, batch_size=1) for r in (archives, tmp_path / "both")
    )
    assert epoch(packed) == epoch(plain)


@pytest.mark.parametrize(("name", "method"), [*(("a.zip", m) for m in METHODS), ("a.tar", None)])
def test_threads_get_the_right_bytes_of_any_range(name, method, tmp_path):
    rng = random.Random(0)
    sizes = [0, 1, 511, 512, 513, 70_000, *(rng.randrange(3000) for _ in range(20))]
    files = {f"d/{n}": rng.randbytes(size // 2).ljust(size, b"-") for n, size in enumerate(sizes)}
    store = pickle.loads(pickle.dumps(store_at(archive_of(tmp_path / name, files, method))))
    asked = [
        (path, rng.choice([0, rng.randrange(len(files[path]) + 9)]), rng.choice([None, 0, 9, 999]))
        for path in rng.choices(list(files), k=500)
    ]
    with ThreadPoolExecutor(8) as pool:
        given = list(pool.map(lambda each: store.read(*each), asked))
    assert given == [files[path][start:][:count] for path, start, count in asked]


def test_a_member_read_in_pieces_is_inflated_once_and_checked(tmp_path, monkeypatch):
    content = random.Random(0).randbytes(900_000)
    store = store_at(path := archive_of(tmp_path / "a.zip", {"a": content}, zipfile.ZIP_DEFLATED))
    taken, read = [], Folder.read
    monkeypatch.setattr(Folder, "read", lambda *given: taken.append(given[3]) or read(*given))
    monkeypatch.setattr("densefeed.storage.archive.MAX_FILE_BYTES", 500_000)  # for one read
    monkeypatch.setattr("densefeed.storage.archive.PIECE_BYTES", 100_000)
    assert b"".join(store.pieces("a")) == content
    assert sum(taken) < 2 * len(content)
    overwrite(path, 100_000, b"rot")
    with pytest.raises(DataError, match="does not match the CRC"):
        list(store_at(path).pieces("a"))


def test_names_as_other_tools_write_them(tmp_path):
    files = {"top\\a.txt": b"1", "./top/b.txt": b"2", "top/empty/": b"", "../out.txt": b"3"}
    path = archive_of(tmp_path / "A.zip", files | {"top/xx.txt": b"4"}).rename(tmp_path / "A.ZIP")
    path.write_bytes(path.read_bytes().replace(b"xx.txt", "ü.txt".encode()))  # with no UTF-8 flag
    store = store_at(path)
    assert set(store.names("")) == {"top"}
    assert set(store.names("top")) == {"a.txt", "b.txt", "empty", "ü.txt"}
    assert list(store.folders("top")) == ["empty"]
    assert store_at(path / "top").read("ü.txt") == b"4"
    with pytest.raises(DataError, match="is missing"):
        store.read("../A.ZIP")


def test_links_lead_only_within_the_archive(tmp_path):
    links = {"b/file": "../a/x", "b/folder": "../a", "b/out": "../../x", "b/loop": "."}
    with tarfile.open(archive_of(tmp_path / "a.tar", {"a/x": b"1"}), "a") as tar:
        for name, target in (links | {"b/hard": "a/x"}).items():
            info = tarfile.TarInfo(name)
            info.type = tarfile.LNKTYPE if name == "b/hard" else tarfile.SYMTYPE
            info.linkname = target
            tar.addfile(info)
    with zipfile.ZipFile(
        archive_of(tmp_path / "a.zip", {"a/x": b"1", "b/hard": b"1"}), "a"
    ) as file:
        for name, target in links.items():
            info = zipfile.ZipInfo(name)
            info.external_attr = stat.S_IFLNK << 16
            file.writestr(info, target)
    for store in (store_at(tmp_path / "a.tar"), store_at(tmp_path / "a.zip")):
        assert set(store.names("b")) == {"file", "folder", "hard"}
        assert store.read("b/file") == store.read("b/folder/x") == store.read("b/hard") == b"1"


def test_a_zip_with_64_bit_offsets(tmp_path, monkeypatch):
    files = {"a": b"1" * 300, "b": b"2" * 300}
    with monkeypatch.context() as patch:
        patch.setattr(zipfile, "ZIP64_LIMIT", 100)
        path = archive_of(tmp_path / "a.zip", files)
    assert b"PK\6\6" in path.read_bytes()
    assert {name: store_at(path).read(name) for name in files} == files


@pytest.mark.parametrize(
    ("suffix", "module", "tool"),
    [("tar.gz", gzip, "gzip"), ("tbz2", bz2, "bzip2"), ("txz", lzma, "xz")],
)
def test_a_compressed_tar_gets_the_fix(suffix, module, tool, tmp_path):
    plain = archive_of(tmp_path / "a.tar", {"x": b"1"}).read_bytes()
    with pytest.raises(ConfigError, match=f"{tool} -dc b.{suffix} > b.{suffix}.tar$"):
        store_at(trees.save(tmp_path / f"b.{suffix}", module.compress(plain)))
    assert store_at(trees.save(tmp_path / f"unzipped.{suffix}", plain)).read("x") == b"1"


@pytest.mark.parametrize("name", ["a.zip", "a.tar"])
def test_a_cut_download_is_named(name, tmp_path):
    whole = archive_of(tmp_path / name, {f"{n}": b"x" * 1000 for n in range(4)}).read_bytes()
    for length in (0, 700, 1536, 1600, 3072, 4000):  # a tar's members end at multiples of 1536
        with pytest.raises(DataError, match=f"{length}{name} is .*Download it again"):
            store_at(trees.save(tmp_path / f"{length}{name}", whole[:length]))


@pytest.mark.parametrize("method", METHODS)
def test_a_damaged_member_is_named(method, tmp_path):
    files = {"a": random.Random(0).randbytes(2000), "b": b"sound"}
    overwrite(path := archive_of(tmp_path / "a.zip", files, method), 900, b"rot")
    with pytest.raises(DataError, match=r"a\.zip/a is damaged: it does not match the CRC"):
        store_at(path).read("a")
    assert store_at(path).read("b") == b"sound"


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        (24, struct.pack("<I", 3 << 30), "holds 3,221,225,472 bytes, over the limit"),
        (24, struct.pack("<I", 100), "is damaged"),  # it inflates to more than it says
        (8, b"\1", "is encrypted"),
        (10, b"\x09", "is Deflate64"),
    ],
)
def test_a_member_that_cannot_be_read_says_why(field, value, message, tmp_path):
    path = archive_of(tmp_path / "a.zip", {"a": bytes(1 << 20)}, zipfile.ZIP_DEFLATED)
    overwrite(path, path.read_bytes().rindex(b"PK\1\2") + field, value)
    with pytest.raises(DataError, match=message):
        store_at(path).read("a")


def test_an_archive_is_scanned_once_and_again_when_it_changes(tmp_path, monkeypatch):
    path = archive_of(tmp_path / "a.tar", {"x": b"old"})
    assert store_at(path, tmp_path / "cache").read("x") == b"old"
    with monkeypatch.context() as patch:
        patch.delattr("densefeed.storage.archive_index._scan")
        store = store_at(path, tmp_path / "cache")
    archive_of(path, {"w": bytes(20_000), "x": b"new"})
    with pytest.raises(DataError, match=r"a\.tar has changed since it was opened"):
        store.read("x")
    assert store_at(path, tmp_path / "cache").read("x") == b"new"


def test_check_names_a_damaged_member_and_the_cache_clears_by_archive(cli, tmp_path):
    path = pack(trees.sintel(tmp_path / "sintel"), tmp_path / "a.zip")
    words = ("dataset=sintel", f"dataset.root={path}", f"cache.dir={tmp_path / 'cache'}")
    assert cli("command=cache", *words).error is None
    assert "Removed 0" not in (said := cli("command=cache", "command.action=clear", *words).output)
    assert "Removed" in said
    with zipfile.ZipFile(path) as file:
        member = file.getinfo("training/flow/cave_2/frame_0001.flo")
    overwrite(path, member.header_offset + 500, b"rot")
    outcome = cli("command=check", *words)
    assert outcome.error
    assert "cave_2/frame_0001.flo" in (report := (outcome.folder / "summary.json").read_text())
    assert "CRC" in report


def test_a_folder_of_archives_suggests_one(tmp_path):
    archive_of(tmp_path / "MPI-Sintel-complete.zip", {})
    with pytest.raises(DataError, match=r"such as MPI-Sintel-complete\.zip, can be the root"):
        D.SintelDataModule(root=tmp_path).setup()
