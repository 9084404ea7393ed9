"""The cache never yields a wrong sample. The faults here are real kills, races and truncations."""

import multiprocessing
import os
import resource
import signal
import time
import warnings

import numpy as np
import pytest

from densefeed import DataWarning
from densefeed.datamodules import FlyingChairsDataModule
from densefeed.loading.derived import derive
from densefeed.loading.disk_cache import DiskCache
from tests import trees
from tests.batches import first, stream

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
        patch.setattr("densefeed.formats.flow.read_bytes", None)
        patch.setattr("densefeed.formats.images.read_bytes", None)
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
        dm._cache._used if cache == "memory" else sum(e.stat().st_size for e in entries(tmp_path))
    )
    assert 50_000 < used <= 100_000


def numbered(path, number):
    return np.full(3, number)


@pytest.mark.usefixtures("read_or_mapped")
def test_no_file_or_mapping_stays_open(tmp_path):
    def usage():
        with open("/proc/self/maps") as maps:
            return len(os.listdir("/proc/self/fd")), sum(str(tmp_path) in line for line in maps)

    cache, source = DiskCache(tmp_path, 10**9), str(trees.save(tmp_path / "a", b""))
    before = usage()
    for number in [*range(1200)] * 2:  # more entries than the usual limit on open files
        assert cache.fetch(source, numbered, number)[0] == number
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
