"""A flow folder may have its splits inside `frames/` and `flow/`, as a segmentation folder may."""

import shutil

import pytest

from densefeed.datamodules import FlowFolderDataModule
from densefeed.errors import DataError, DataWarning
from tests.support import trees


def scenes(dm, split):
    return {each.rpartition("/")[0] for each in dm.ids(split)}


@pytest.mark.parametrize("labelled", [True, False])
def test_validation_and_test_scenes_stay_out_of_training(tmp_path, labelled):
    trees.flow_folder(tmp_path, scenes=["train/a", "more", "valid/b", "valid/c", "testing/d"])
    dm = FlowFolderDataModule(root=tmp_path, labelled=labelled, allow_overlap=True)
    assert scenes(dm, "train") == {"train/a", "more"}
    assert scenes(dm, "val") == {"valid/b", "valid/c"}
    if labelled:
        assert scenes(dm, "test") == {"testing/d"}


def test_a_validation_folder_without_flow_is_test_data(tmp_path):
    trees.flow_folder(tmp_path, scenes=["train/a", "train/b", "val/c"])
    shutil.rmtree(tmp_path / "flow/val")
    dm = FlowFolderDataModule(root=tmp_path, val_split=0.5, allow_overlap=True)
    with pytest.warns(DataWarning, match="no official split"):
        assert scenes(dm, "train") | scenes(dm, "val") == {"train/a", "train/b"}
    assert scenes(dm, "test") == {"val/c"}


def test_without_a_training_folder_the_names_are_only_scenes(tmp_path):
    trees.flow_folder(tmp_path, scenes=["street", "test", "testing"])
    dm = FlowFolderDataModule(root=tmp_path, mode="train_noval", allow_overlap=True)
    assert scenes(dm, "train") == {"street", "test", "testing"}


def test_two_folders_for_one_split_are_refused(tmp_path):
    trees.flow_folder(tmp_path, scenes=["train", "val", "valid"])
    with pytest.raises(DataError, match="holds both val and valid"):
        FlowFolderDataModule(root=tmp_path).setup()
