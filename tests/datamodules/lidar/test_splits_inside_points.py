"""A LiDAR folder may have its splits inside `points/` and `labels/`."""

import pytest

from densefeed.datamodules import LidarFolderDataModule
from densefeed.errors import DataError
from tests.support.scans import box_lines, cloud
from tests.support.trees import save


def folder(root, ids, **settings):
    for number, name in enumerate(ids):
        save(root / f"points/{name}.bin", cloud(number).tobytes())
        save(root / f"labels/{name}.txt", box_lines())
    return LidarFolderDataModule(root=root, **settings)


def test_validation_and_test_clouds_stay_out_of_training(tmp_path):
    dm = folder(tmp_path, ["train/0", "more/1", "valid/a/2", "valid/b/3", "testing/4"])
    assert dm.ids("train") == ["more/1", "train/0"]
    assert dm.ids("val") == ["valid/a/2", "valid/b/3"]
    assert dm.ids("test") == ["testing/4"]


def test_lists_take_precedence_over_folders(tmp_path):
    save(tmp_path / "ImageSets/val.txt", "test/2")
    dm = folder(tmp_path, ["train/0", "val/1", "test/2"])
    assert (dm.ids("train"), dm.ids("val")) == (["train/0", "val/1"], ["test/2"])


def test_without_a_training_folder_the_names_are_only_scenes(tmp_path):
    assert folder(tmp_path, ["test/0", "yard/1"], mode="train_noval").ids("train") == [
        "test/0",
        "yard/1",
    ]


def test_two_folders_for_one_split_are_refused(tmp_path):
    with pytest.raises(DataError, match="holds both val and valid"):
        folder(tmp_path, ["train/0", "val/1", "valid/2"]).setup()
