"""Photos and masks in two folders whose files pair by name."""

import shutil

import numpy as np
import pytest

from densefeed import ConfigError, DataError
from tests.support.export_trees import RECTANGLE, files, labels, module, split_ids
from tests.support.trees import save


@pytest.mark.parametrize(
    "paths",
    [
        "image/a.jpg label/a.png",
        "images/a.jpg labels/a.png",
        "Images/a.jpg Ground_Truth/a_mask.png",
        "tiles/a.jpg gt/a.png",
        "rgb/a.jpg depth/a.png masks/a.png",
        "JPEGImages/a.jpg SegmentationClass/a.png SegmentationObject/a.png",
    ],
)
def test_sibling_folders_are_recognised(tmp_path, paths):
    np.testing.assert_array_equal(labels(files(tmp_path, *paths.split()))["a"], RECTANGLE)


@pytest.mark.parametrize(
    ("images", "masks", "named"),
    [
        ("{}/image", "{}/label", {}),
        ("image/{}", "label/{}", {}),
        ("{}_images", "{}_masks", {}),
        ("{}", "{}annot", {}),
        ("{}/x", "{}/y", {"images": "x", "masks": "y"}),
        ("raw/x/{}", "y/{}", {"images": "raw\\x", "masks": "./y/"}),
    ],
)
def test_sibling_folders_keep_their_splits(tmp_path, images, masks, named):
    for split in ("train", "val"):
        files(tmp_path, f"{images.format(split)}/a.jpg", f"{masks.format(split)}/a.png")
    files(tmp_path, f"{images.format('test')}/t.jpg")
    assert split_ids(tmp_path, **named) == [["train/a"], ["val/a"], ["t"]]
    save(tmp_path / f"{masks.format('val')}/a.png", 1 - RECTANGLE)
    np.testing.assert_array_equal([*labels(tmp_path, **named).values()], [RECTANGLE, 1 - RECTANGLE])
    shutil.rmtree(tmp_path / masks.format("val"))
    with pytest.raises(DataError, match="val"):
        labels(tmp_path, **named)


def test_several_pairs_of_folders_and_lists(tmp_path):
    files(tmp_path, "n/img/a.jpg", "n/gt/a.png", "s/img/a.jpg", "s/gt/a.png")
    save(tmp_path / "val.txt", "n/img/a.jpg")
    assert split_ids(tmp_path) == [["s/a"], ["n/a"], []]


def test_voc_lists_choose_among_the_photos(tmp_path):
    files(tmp_path, *(f"JPEGImages/{n}.jpg" for n in "abc"))
    files(tmp_path, *(f"SegmentationClass/{n}.png" for n in "ab"))
    for split, name in (("train", "b"), ("val", "a")):
        save(tmp_path / f"ImageSets/Segmentation/{split}.txt", name)
    assert split_ids(tmp_path) == [["b"], ["a"], []]


@pytest.mark.parametrize("paths", ["img/a.jpg gt/a.png label/a.png", "x/a.jpg y/a.jpg gt/a.png"])
def test_rival_folders_are_asked_about(tmp_path, paths):
    files(tmp_path, *paths.split())
    with pytest.raises(ConfigError, match=r"dataset\.images=\w+ dataset\.masks=gt"):
        labels(tmp_path)
    found = labels(tmp_path, images=paths.partition("/")[0], masks="gt")
    np.testing.assert_array_equal(found["a"], RECTANGLE)


def test_named_folders_win_over_the_plain_layout(tmp_path):
    save(files(tmp_path, "images/a.jpg", "masks/a.png") / "second/a.png", 1 - RECTANGLE)
    found = labels(tmp_path, classes=["a", "b"], masks="second")
    np.testing.assert_array_equal(found["a"], 1 - RECTANGLE)
    with pytest.raises(ConfigError, match=r"dataset\.masks is secnd.*Did you mean second"):
        labels(tmp_path, masks="secnd")
    with pytest.raises(ConfigError, match=r"dataset\.masks is set, but does not apply"):
        labels(tmp_path, masks="second", layout="folders")


def test_a_named_folder_of_photos_alone_is_test_data(tmp_path):
    files(tmp_path, "x/a.jpg", "y/b.jpg")
    assert module(tmp_path, images="x", classes=["a", "b"], mode="test").ids("test") == ["a"]


def test_half_a_pair_is_reported(tmp_path):
    with pytest.raises(DataError, match=r"label.b\.png is missing"):
        labels(files(tmp_path, "image/a.jpg", "image/b.jpg", "label/a.png"))


@pytest.mark.parametrize("paths", ["overlays/a.jpg gt/a.png", "images/a.jpg depth/a.png"])
def test_overlays_are_not_photos_and_depth_maps_are_not_masks(tmp_path, paths):
    with pytest.raises(ConfigError, match=r"has no labels.*dataset\.images and dataset\.masks"):
        labels(files(tmp_path, *paths.split()))
