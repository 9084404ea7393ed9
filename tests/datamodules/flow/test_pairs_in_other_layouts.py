"""Separate pairs in a layout that is not read must not pass for videos."""

import pytest

from densefeed import DataError
from densefeed.datamodules import FlowFolderDataModule
from tests.support import trees


def ids(root, names, **settings):
    for name in names:
        trees.save(root / f"{name}.png", trees.texture(trees.SIZE))
    dm = FlowFolderDataModule(root=root, mode="test", num_workers=0, **settings)
    return [name for batch in dm.predict_dataloader() for name in batch["id"]]


def in_folders(*folders):
    return [f"{folder}/{number}" for folder in folders for number in (1, 2, 3)]


@pytest.mark.parametrize(
    "folders", [("img1", "img2"), ("test/a/frame_0", "test/a/frame_1"), ("after", "before")]
)
def test_first_and_second_frames_in_two_folders_are_refused(tmp_path, folders):
    with pytest.raises(DataError, match=rf"{folders[0]} and .*{folders[1]} .*dataset\.manifest"):
        ids(tmp_path, in_folders(*folders))


@pytest.mark.parametrize(
    ("folders", "gaps"), [(("img1", "img2"), "pair"), (("clip1", "clip2"), None)]
)
def test_two_videos_are_read(tmp_path, folders, gaps):
    expected = [f"{folder}/{number}" for folder in folders for number in (1, 2)]
    assert ids(tmp_path, in_folders(*folders), gaps=gaps) == expected


@pytest.mark.parametrize(
    "names", ["img1_1 img1_2 img1_3 img2_1 img2_2 img2_3", "1_old 1_new 2_old 2_new"]
)
def test_the_advice_for_pairs_with_other_names_comes_before_that_for_clips(tmp_path, names):
    with pytest.raises(DataError, match=r"separate pairs.*1_img1.*gaps=skip"):
        ids(tmp_path, names.split())
