"""What is built from a dataset is built again after any edit, and by all who wait for it."""

import itertools
import multiprocessing
import os
import threading

import numpy as np
import pytest
import torch

from densefeed import datamodules as D
from densefeed.datamodules.lidar import database
from densefeed.storage import derived
from densefeed.transforms.lidar import PasteObjects
from tests.support import nuscenes_tree, trees
from tests.support.packing import folder_of

FORK = multiprocessing.get_context("fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


def replace_keeping_size_and_time(path, old, new):
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:  # the file system's clock is coarse
        path.write_bytes(path.read_bytes().replace(old, new))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size


def test_the_nuscenes_index_sees_an_edit_that_keeps_size_and_time(tmp_path):
    def ids():
        return D.NuScenesDataModule(root=root, mode="train_with_val").ids("val")

    root = nuscenes_tree.write(tmp_path, scenes=("scene-0061", "scene-0757", "scene-0103"))
    before = len(ids())
    names = (b'"name": "scene-0757"', b'"name": "scene-0916"')
    replace_keeping_size_and_time(root / "v1.0-mini/scene.json", *names)
    assert len(ids()) == 2 * before


def grey_folder(root):
    trees.save(root / "images/a.ppm", b"P6 6 4 255\n" + b"d" * 72)
    trees.save(root / "masks/a.png", trees.blocks([0, 1], (4, 6)))
    return {"root": root, "classes": ["a", "b"], "mode": "train_noval", "normalize": "mean"}


def test_the_mean_sees_an_edit_that_keeps_size_and_time(tmp_path):
    settings = grey_folder(tmp_path)
    assert D.SegmentationFolderDataModule(**settings).normalization.mean[0] == ord("d")
    replace_keeping_size_and_time(tmp_path / "images/a.ppm", b"d", b"x")
    assert D.SegmentationFolderDataModule(**settings).normalization.mean[0] == ord("x")


def objects(cache, kind=D.KittiObjectDataModule, **settings):
    settings = {"mode": "train_noval", "batch_size": 1, "num_workers": 1} | settings
    dm = kind(root=folder_of("lidar"), aug=[PasteObjects()], cache_dir=cache, **settings)
    dm.train_dataloader()
    return dm.pipeline._objects.database


def test_the_database_sees_a_correction_of_a_users_reader(tmp_path):
    source = """
class Reader(Base.reader_class):
    def read(self, *arguments):
        sample = super().read(*arguments)
        sample.points = sample.points.copy()
        sample.points[:, 3] = {}
        return sample

class Module(Base):
    reader_class = Reader
"""
    for intensity in (1, 2):
        space = {"__name__": "mine", "Base": D.KittiObjectDataModule}
        exec(source.format(intensity), space)
        assert set(objects(tmp_path, space["Module"]).points[:, 3]) == {intensity}


def assert_equal_files(cache, other):
    (one,), (two,) = (list(each.glob("derived-*/objects-*/")) for each in (cache, other))
    for path in one.iterdir():
        assert path.read_bytes() == (two / path.name).read_bytes()


def run_all(processes):
    for process in processes:
        process.start()
    for process in processes:
        process.join(120)
        process.kill()
    assert [process.exitcode for process in processes] == [0] * len(processes)


def test_jobs_and_threads_share_the_building_of_the_database(tmp_path, monkeypatch):
    assert len(objects(tmp_path / "alone").points)
    monkeypatch.setattr(database, "_RECORDS_IN_A_PART", 2)
    together, read = FORK.Barrier(4, timeout=20), D.KittiObjectDataModule.reader_class.read
    count, calls = FORK.Value("i"), itertools.count()

    def meeting(*arguments):
        if next(calls) < 2:
            together.wait()  # so two threads in each of two processes are reading at once
        with count.get_lock():
            count.value += 1
        return read(*arguments)

    monkeypatch.setattr(D.KittiObjectDataModule.reader_class, "read", meeting)
    job = {"target": objects, "args": (tmp_path / "shared",), "kwargs": {"num_workers": 2}}
    run_all([FORK.Process(**job) for _ in range(2)])
    assert count.value == len(list(folder_of("lidar").glob("training/label_2/*")))
    assert_equal_files(tmp_path / "alone", tmp_path / "shared")


def test_a_rank_that_has_the_database_waits_for_one_that_builds_it(tmp_path):
    """As on two nodes with caches of their own. Rank 0 must not go on to a collective call."""
    objects(tmp_path / "0")
    went_on = FORK.Event()

    def rank(number):
        def slow_read(*arguments):
            assert not went_on.wait(0.2)
            return read(*arguments)

        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        group = {"init_method": f"file://{tmp_path}/group", "rank": number, "world_size": 2}
        torch.distributed.init_process_group("gloo", **group)
        read = D.KittiObjectDataModule.reader_class.read
        D.KittiObjectDataModule.reader_class.read = slow_read
        objects(tmp_path / str(number))
        went_on.set()
        torch.distributed.barrier()

    run_all([FORK.Process(target=rank, args=(number,)) for number in range(2)])
    assert_equal_files(tmp_path / "0", tmp_path / "1")


def derive_numbers(cache, build):
    def build_part(number, folder):
        build(number)
        np.save(folder / "n.npy", number)

    def join(parts, folder):
        np.save(folder / "n.npy", [np.load(part / "n.npy") for part in parts])

    folder = derived.derive_in_parts(cache, "numbers", (), range(4), build_part, join)
    return np.load(folder / "n.npy").tolist()


def test_a_build_that_was_stopped_keeps_its_finished_parts(tmp_path):
    with pytest.raises(ZeroDivisionError):
        derive_numbers(tmp_path, lambda number: 1 / (number - 2))
    built = []
    assert derive_numbers(tmp_path, built.append) == [0, 1, 2, 3]
    assert built == [2, 3]
    assert len(list(tmp_path.glob("derived-*/*/"))) == 1


def test_without_locks_a_job_that_is_overtaken_takes_the_others_result(tmp_path, monkeypatch):
    monkeypatch.setattr("fcntl.flock", lambda *_: None)
    built = []

    def overtaken(number):
        built.append(number)
        other = threading.Thread(target=derive_numbers, args=(tmp_path, int))
        other.start()
        other.join()

    assert derive_numbers(tmp_path, overtaken) == [0, 1, 2, 3]
    assert built == [0]
