"""The cache never yields a wrong sample. The faults here are real kills, races and truncations."""

import builtins
import errno
import fcntl
import multiprocessing
import os
import resource
import shutil
import signal
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pytest

from densefeed import ConfigError, DataError, DataWarning
from densefeed.datamodules import FlyingChairsDataModule, SyntheticFlowDataModule
from densefeed.loading.disk_cache import DiskCache
from densefeed.storage.derived import derive
from densefeed.storage.folder import Folder
from tests.support import trees
from tests.support.batches import first, stream

ANYWHERE = Folder("")

FORK = multiprocessing.get_context("fork")


@pytest.fixture
def chairs(tmp_path):
    root = trees.chairs(tmp_path / "chairs", 12)

    def make(cache="disk", **settings):
        places = {"root": root, "cache_dir": tmp_path / "cache"}
        return FlyingChairsDataModule(mode="val_notrain", cache=cache, **places, **settings)

    return make


@pytest.fixture(params=["read", "mapped"])
def read_or_mapped(request, monkeypatch):
    """The entries here are small, so they are mapped only if told to be."""
    if request.param == "mapped":
        monkeypatch.setattr("densefeed.loading.disk_cache._MAPPED_FROM", 0)


def read(dm):
    return stream(dm.val_dataloader())


def entries(tmp_path):
    return sorted((tmp_path / "cache").glob("decoded-v1/??/*"))


def in_process(work):
    (process := FORK.Process(target=work)).start()
    return process


@pytest.mark.parametrize("cache", ["memory", "disk"])
def test_each_file_is_decoded_once_until_it_changes(chairs, cache, tmp_path, monkeypatch):
    dm, expected = chairs(cache), read(chairs("none"))
    assert read(dm) == expected
    with monkeypatch.context() as patch:
        patch.setattr(Folder, "read", None)
        assert read(dm if cache == "memory" else chairs()) == expected
    path = tmp_path / "chairs/data/00001_flow.flo"
    before = path.stat()
    time.sleep(0.02)  # a file system's clock ticks coarsely
    trees.save(path, trees.constant_flow(9, 9))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))  # as `cp -p` leaves it
    assert first(dm.val_dataloader())["flow"][0].unique().tolist() == [9]


@pytest.mark.parametrize("keep", [0, 7, 127, 128, 4096, -1])
@pytest.mark.usefixtures("read_or_mapped")
def test_a_truncated_entry_is_rebuilt(chairs, tmp_path, keep):
    expected = read(chairs())
    sizes = [entry.stat().st_size for entry in entries(tmp_path)]
    for entry, size in zip(entries(tmp_path), sizes, strict=True):
        os.truncate(entry, keep % size)
    assert read(chairs()) == expected
    assert [entry.stat().st_size for entry in entries(tmp_path)] == sizes


@pytest.mark.usefixtures("read_or_mapped")
def test_a_damaged_header_or_a_swapped_entry_is_rebuilt(chairs, tmp_path):
    expected = read(chairs())
    files = entries(tmp_path)
    for place, entry in enumerate(files[2:]):
        data = bytearray(entry.read_bytes())
        data[2 * place] ^= 1
        entry.write_bytes(data)
    files[0].write_bytes(files[1].read_bytes())
    assert read(chairs()) == expected


def test_kills_at_any_moment_leave_no_wrong_sample(chairs, tmp_path):
    expected = read(chairs("none"))

    def refill_for_ever():
        dm = chairs(num_workers=0)
        while True:
            read(dm)
            for entry in entries(tmp_path):
                entry.unlink()

    for delay in np.random.default_rng(0).uniform(0.01, 0.12, 10):
        process = in_process(refill_for_ever)
        time.sleep(delay)
        os.kill(process.pid, signal.SIGKILL)
        process.join()
        assert read(chairs()) == expected
        for entry in entries(tmp_path):
            entry.unlink()


def test_jobs_filling_it_at_once_share_one_copy(chairs, tmp_path):
    expected, barrier = read(chairs("none")), FORK.Barrier(3)

    def fill():
        barrier.wait()
        assert read(chairs(num_workers=2)) == expected

    for process in [in_process(fill) for _ in range(3)]:
        process.join()
        assert process.exitcode == 0
    assert len(entries(tmp_path)) == 36
    used = int((tmp_path / "cache/decoded-v1/used").read_text())
    assert used == sum(entry.stat().st_size for entry in entries(tmp_path))


def test_a_full_disk_warns_once_and_carries_on(chairs, tmp_path):
    expected = read(chairs("none"))

    def fill():
        # Writes past this size fail part of the way through, as on a full disk.
        resource.setrlimit(resource.RLIMIT_FSIZE, (15_000, 15_000))
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            assert read(chairs()) == expected
        assert ["cannot be written" in str(warning.message) for warning in caught] == [True]

    (process := in_process(fill)).join()
    assert process.exitcode == 0
    assert not list((tmp_path / "cache/decoded-v1/partial").iterdir())
    assert read(chairs()) == expected


@pytest.mark.parametrize("cache", ["memory", "disk"])
def test_past_its_cap_it_admits_nothing_more(chairs, tmp_path, cache):
    dm = chairs(cache, cache_max_gb=1e-4)
    with pytest.warns(DataWarning, match="cache.max_gb") as caught:
        assert read(dm) == read(dm) == read(chairs("none"))
    assert len(caught) == 1
    used = (
        dm.loaders.cache.used_bytes
        if cache == "memory"
        else sum(e.stat().st_size for e in entries(tmp_path))
    )
    assert 50_000 < used <= 100_000


def numbered(data, path, number):
    return np.full(3, number)


@pytest.mark.usefixtures("read_or_mapped")
def test_no_file_or_mapping_stays_open(tmp_path):
    def usage():
        with open("/proc/self/maps") as maps:
            return len(os.listdir("/proc/self/fd")), sum(str(tmp_path) in line for line in maps)

    cache, source = DiskCache(tmp_path, 10**9), str(trees.save(tmp_path / "a", b""))
    before = usage()
    for number in [*range(1200)] * 2:  # more entries than the usual limit on open files
        assert cache.fetch(ANYWHERE, source, numbered, number)[0] == number
    assert usage() == before


def test_the_command_fills_lists_and_clears(cli, tmp_path):
    root = trees.chairs(tmp_path / "chairs", 4)
    words = ["command=cache", f"cache.dir={tmp_path / 'cache'}"]
    filled = cli(*words, "dataset=flying_chairs", f"dataset.root={root}")
    assert filled.summary["cache"]["entries"] == 12
    assert str(root / "data") in "".join(cli(*words, "command.action=list").output.split())
    assert cli(*words, "command.action=clear").summary["cache"]["entries"] == 0
    assert not entries(tmp_path) and len(list(root.rglob("*.*"))) == 12


def test_clearing_a_named_dataset_keeps_the_others(cli, tmp_path):
    words = ["command=cache", f"cache.dir={tmp_path / 'cache'}"]
    for name, count in (("chairs", 2), ("chairs2", 3)):
        cli(*words, "dataset=flying_chairs", f"dataset.root={trees.chairs(tmp_path / name, count)}")
    (tmp_path / "link").symlink_to(tmp_path / "chairs")
    words.append("command.action=clear")
    cleared = cli(*words, "dataset=flying_chairs", f"dataset.root={tmp_path / 'link'}")
    assert "Removed 6 entries" in cleared.output and cleared.summary["cache"]["entries"] == 9
    assert "Removed 9 entries" in cli(*words).output


def test_a_derived_folder_appears_whole_or_not_at_all(tmp_path):
    def dying(folder):
        (folder / "half").touch()
        os.kill(os.getpid(), signal.SIGKILL)

    in_process(lambda: derive(tmp_path, "thing", 1, dying)).join()
    folder = derive(tmp_path, "thing", 1, lambda folder: (folder / "whole").touch())
    assert [path.name for path in folder.iterdir()] == ["whole"]
    assert derive(tmp_path, "thing", 1, dying) == folder


def failing(call, number, times, path=""):
    """`call`, whose first `times` uses on a path that holds `path` fail with an errno."""
    left = iter(range(times))

    def flaky(first, *rest, **keywords):
        if path in str(first) and next(left, None) is not None:
            raise OSError(number, os.strerror(number))
        return call(first, *rest, **keywords)

    return flaky


def test_builders_that_no_lock_holds_apart_publish_one_whole_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", lambda *_: None)
    begun, published = FORK.Event(), FORK.Event()

    def slow(folder):
        (folder / "slow-1").touch()
        begun.set()
        published.wait(60)
        (folder / "slow-2").touch()

    def quick(folder):
        assert not list(folder.iterdir())
        (folder / "quick").touch()

    process = in_process(lambda: derive(tmp_path, "thing", 1, slow))
    begun.wait(60)
    try:
        folder = derive(tmp_path, "thing", 1, quick)
    finally:
        published.set()
        process.join()
    assert process.exitcode == 0
    assert [path.name for path in folder.iterdir()] == ["quick"]
    assert list(folder.parent.glob("*/")) == [folder]


def test_a_folder_that_is_cleared_while_it_is_built_is_not_published(tmp_path):
    def build(folder):
        (folder / "first").mkdir()
        shutil.rmtree(tmp_path / "derived-v1")
        (folder / "second").mkdir(parents=True)

    with pytest.raises(ConfigError, match="thing cannot be written"):
        derive(tmp_path, "thing", 1, build)
    assert not list(tmp_path.glob("derived-v1/*/"))


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK])
def test_a_file_system_without_locks_or_hard_links(chairs, tmp_path, monkeypatch, number):
    monkeypatch.setattr(fcntl, "flock", failing(fcntl.flock, number, 1000))
    monkeypatch.setattr(os, "link", failing(os.link, errno.EPERM, 1000))
    assert (derive(tmp_path, "thing", 1, lambda folder: (folder / "a").touch()) / "a").exists()
    assert read(chairs(num_workers=2)) == read(chairs("none"))
    used = int((tmp_path / "cache/decoded-v1/used").read_text())
    assert len(entries(tmp_path)) == 36 and used == sum(e.stat().st_size for e in entries(tmp_path))


@pytest.mark.parametrize("seen", [True, False])
def test_a_valid_entry_is_never_replaced(tmp_path, monkeypatch, seen):
    source, inodes = str(trees.save(tmp_path / "a", b"")), []

    def decode(data, path):
        if not inodes:  # another job ends first
            inodes.append(None)
            DiskCache(tmp_path / "cache", 10**9).fetch(ANYWHERE, path, decode)
            inodes[0] = entries(tmp_path)[0].stat().st_ino
            if not seen:  # an NFS client remembers for a while that a name was absent
                monkeypatch.setattr("pathlib.Path.exists", lambda _: False)
        return np.arange(3)

    assert DiskCache(tmp_path / "cache", 10**9).fetch(ANYWHERE, source, decode).tolist() == [
        0,
        1,
        2,
    ]
    monkeypatch.undo()
    (entry,) = entries(tmp_path)
    assert [entry.stat().st_ino] == inodes
    assert int((tmp_path / "cache/decoded-v1/used").read_text()) == entry.stat().st_size


@pytest.mark.parametrize("number", [errno.ESTALE, errno.EIO])
def test_passing_errors_get_another_try(tmp_path, monkeypatch, number):
    source, decoded = str(trees.save(tmp_path / "a", b"abc")), []
    cache = DiskCache(tmp_path / "cache", 10**9)

    def decode(data, path):
        decoded.append(path)
        return np.frombuffer(data, np.uint8)

    for module in (builtins, os):
        monkeypatch.setattr(module, "open", failing(module.open, number, 1, source))
    monkeypatch.setattr(os, "replace", failing(os.replace, number, 1, "decoded-v1"))
    assert cache.fetch(ANYWHERE, source, decode).tobytes() == b"abc"
    monkeypatch.setattr(os, "open", failing(os.open, number, 1, str(entries(tmp_path)[0])))
    assert cache.fetch(ANYWHERE, source, decode).tobytes() == b"abc" and len(decoded) == 1
    for module in (builtins, os):
        monkeypatch.setattr(module, "open", failing(module.open, number, 99, source))
    with pytest.raises(DataError, match=os.strerror(number)):
        ANYWHERE.read(source)


def test_entries_are_opened_as_binary_where_that_is_a_flag(tmp_path, monkeypatch):
    cache, source = DiskCache(tmp_path, 10**9), str(trees.save(tmp_path / "a", b""))
    cache.fetch(ANYWHERE, source, numbered, 1)
    real, flags = os.open, []
    monkeypatch.setattr(os, "O_BINARY", os.O_NOCTTY, raising=False)
    monkeypatch.setattr(os, "open", lambda path, how: flags.append(how) or real(path, how))
    cache.fetch(ANYWHERE, source, numbered, 1)
    assert flags == [os.O_RDONLY | os.O_BINARY]


def test_with_no_writable_home_data_is_built_in_a_private_folder(tmp_path, monkeypatch):
    blocked = trees.save(tmp_path / "file", b"") / "cache"
    (shared := tmp_path / "tmp" / f"densefeed-{os.getuid()}").mkdir(parents=True)
    shared.chmod(0o777)
    monkeypatch.delenv("DENSEFEED_CACHE")
    monkeypatch.setattr("platformdirs.user_cache_dir", lambda _: str(blocked))
    monkeypatch.setattr(tempfile, "tempdir", str(shared.parent))
    with pytest.warns(DataWarning, match="cannot be written, so .* is used instead") as caught:
        folders = [
            Path(SyntheticFlowDataModule(num_samples=count).listing.store.root) for count in (1, 2)
        ]
    assert len(caught) == 1 and all(list(folder.rglob("*.*")) for folder in folders)
    (private,) = {folder.parents[1] for folder in folders}
    assert private.parent == shared.parent and private.stat().st_mode & 0o777 == 0o700
    with pytest.raises(ConfigError, match=r"cannot be written .* cache\.dir"):
        SyntheticFlowDataModule(num_samples=1, cache_dir=blocked / "named").prepare_data()
