"""The folder datasets of flow and segmentation accept the same names for their splits."""

import pytest

from densefeed.datamodules import FlowFolderDataModule, SegmentationFolderDataModule
from densefeed.errors import DataError, DataWarning
from tests.support import trees
from tests.support.export_trees import files, split_ids

SPLITS = ("train", "val", "test")


def flow(root, names):
    for name in names:
        trees.flow_folder(root / name, scenes=[name])
    return FlowFolderDataModule(root=root, allow_overlap=True)


def segmentation(root, names):
    for name in names:
        files(root, f"{name}/images/{name}/9.jpg", f"{name}/masks/{name}/9.png")
    return SegmentationFolderDataModule(root=root, classes=["a", "b"])


@pytest.mark.parametrize("write", [flow, segmentation])
@pytest.mark.parametrize(
    "names", [("train", "valid", "test"), ("Training", "validation", "testing")]
)
def test_each_spelling_of_a_split_folder_gives_that_split(tmp_path, write, names):
    dm = write(tmp_path, names)
    for split, name in zip(SPLITS, names, strict=True):
        assert {each.rpartition("/")[0] for each in dm.ids(split)} == {f"{split}/{name}"}


@pytest.mark.parametrize("write", [flow, segmentation])
def test_two_folders_for_one_split_are_refused(tmp_path, write):
    with pytest.raises(DataError, match=r"holds both val\S* and valid\S*\. Keep one"):
        write(tmp_path, ("train", "val", "valid")).setup()


def test_flow_outside_the_split_folders_is_reported(tmp_path):
    with pytest.warns(DataWarning, match="dev is not named like a split"):
        assert len(flow(tmp_path, ("train", "val", "dev")).ids("train")) == 2


def test_a_scene_may_be_named_training(tmp_path):
    trees.flow_folder(tmp_path, scenes=("running", "training"), extension="")
    dm = FlowFolderDataModule(root=tmp_path / "frames", mode="test")
    assert dm.ids("test") == ["running/9", "running/10", "training/9", "training/10"]


def test_the_images_in_testing_txt_stay_out_of_training(tmp_path):
    files(tmp_path, *(path for n in "abc" for path in (f"images/{n}.jpg", f"masks/{n}.png")))
    trees.save(tmp_path / "validation.txt", "b")
    trees.save(tmp_path / "testing.txt", "c")
    assert split_ids(tmp_path, classes=["a", "b"]) == [["a"], ["b"], ["c"]]
