"""The standard splits that the downloads of KITTI's objects and of FlyingChairs lack."""

import zipfile

import pytest

from densefeed import datamodules as D
from densefeed.errors import DataWarning
from tests.support import trees
from tests.support.trees import save


def test_kittis_list_is_the_usual_one(real_data):
    with zipfile.ZipFile(real_data / "lidar/KITTI_AP/gt.zip") as archive:
        val = {name.removesuffix(".txt") for name in archive.namelist()}
    expected = {f"{n:06}": "val" if f"{n:06}" in val else "train" for n in range(7481)}
    assert len(val) == 3769 and D.KittiObjectDataModule().reader.standard_split() == expected


def test_the_list_of_chairs_is_the_official_file(real_data):
    lines = (real_data / "flow/FlyingChairs_release/FlyingChairs_train_val.txt").read_text().split()
    expected = {f"pair_{n:05}": {"1": "train", "2": "val"}[s] for n, s in enumerate(lines, 1)}
    assert lines.count("2") == 640
    assert D.FlyingChairsDataModule().reader.standard_split() == expected


def test_kitti_without_lists_takes_the_standard_split(tmp_path):
    for n in range(8):
        for path in (f"velodyne/{n:06}.bin", f"label_2/{n:06}.txt", f"calib/{n:06}.txt"):
            save(tmp_path / "training" / path, b"")
    settings = {"root": tmp_path, "field_of_view": False}
    dm = D.KittiObjectDataModule(**settings)
    with pytest.warns(DataWarning, match="8 of the 7,481.*dataset.val_split"):
        assert dm.ids("train") == ["000000", "000003", "000007"]
    assert dm.catalog.origin("val") == "the standard split"
    assert len(D.KittiObjectDataModule(**settings, val_split=0.1).ids("val")) == 1
    save(tmp_path / "ImageSets/val.txt", "000000")
    assert D.KittiObjectDataModule(**settings).ids("val") == ["000000"]


def test_chairs_without_its_file_takes_the_standard_split(tmp_path):
    root = trees.chairs(tmp_path, count=18)
    assert D.FlyingChairsDataModule(root=root).ids("val") == ["pair_00006", "pair_00018"]
    for path in list(root.glob("data/00018_*")):  # a number that the benchmark does not have
        path.rename(path.with_name(path.name.replace("00018", "30000")))
    assert D.FlyingChairsDataModule(root=root).catalog.origin("val").startswith("seeded")
