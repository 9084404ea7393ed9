"""`crop=foreground` finds small objects."""

import numpy as np
import pytest

import densefeed
from densefeed import ConfigError
from densefeed import transforms as T
from densefeed.datamodules import SyntheticFlowDataModule
from densefeed.datamodules.segmentation.foreground import with_class_numbers
from densefeed.samples import Draws, ManyClassSample, SegmentationSample, read_only
from densefeed.transforms.step import Chain
from tests.support.trees import save

FRAME = read_only(np.zeros((60, 90, 3), np.uint8))


def windows(label, count, scale=None, kind=SegmentationSample, **settings):
    """The label in each of `count` windows of 8x10."""
    steps = {"scale": scale, "crop": T.ForegroundCrop((8, 10), **{"foreground_p": 1} | settings)}
    chain = Chain({name: step for name, step in steps.items() if step})
    for position in range(count):
        view = T.View(kind((FRAME,), read_only(label)), (8, 10))
        chain.run(view, Draws(0, 0, position))
        yield view.render_map("label")


@pytest.mark.parametrize("pixel", [(0, 0), (59, 89), (31, 40)])
@pytest.mark.parametrize("scale", [None, T.RandomScale(0, 2, stretch_p=0)], ids=["plain", "zoomed"])
def test_one_pixel_is_found_with_no_padding(pixel, scale):
    label = np.zeros((60, 90), np.uint8)
    label[pixel] = 1
    assert all(window.max() == 1 for window in windows(label, 50, scale))


@pytest.mark.parametrize("scale", [T.RandomScale(-1.5, -0.5), T.FitCanvas((70, 100), 0.5)])
def test_what_a_scale_leaves_of_an_object_is_found(scale):
    label = np.zeros((60, 90), np.uint8)
    label[28:32, 43:47] = label[0, ::9] = 1
    assert all((window == 1).any() for window in windows(label, 100, scale))


def test_the_object_lies_anywhere_in_the_window_at_the_chosen_rate():
    label = np.zeros((60, 90), np.uint8)
    label[30, 40] = 1
    hits = sum(window.astype(int) for window in windows(label, 2000, foreground_p=0.4))
    assert hits.min() > 0 and hits.sum() / 2000 == pytest.approx(0.4 + 0.6 * 80 / 4293, abs=0.03)


def test_a_small_class_is_chosen_as_often_as_a_large_one():
    label = np.full((60, 90), 65535, np.uint16)
    label[:, :40], label[30, 80] = 255, 300
    small = [(window == 300).any() for window in windows(label, 300, kind=ManyClassSample)]
    assert np.mean(small) == pytest.approx(0.5, abs=0.1)


def test_an_image_with_no_object_gets_any_window():
    label = np.zeros((60, 90), np.uint8)
    label[:30] = 255
    assert {int(window.mean()) for window in windows(label, 30)} >= {0, 255}


@pytest.fixture
def load(tmp_path):
    mask = np.ones((60, 90), np.uint8)
    mask[5, 5], mask[50, 80] = 0, 2
    for number in range(3):
        save(tmp_path / f"images/{number}.png", FRAME + 50 * number)
        save(tmp_path / f"masks/{number}.png", mask)
    words = ("dataset=segmentation_folder", f"dataset.root={tmp_path}", "mode=train_noval")
    words += ("dataset.classes=[crack,background,hole]", "num_workers=0", "batch_size=1")
    words += ("crop=foreground", "crop.size=[8,10]", "crop.foreground_p=1")
    return lambda *more: densefeed.load(*words, *more)


@pytest.mark.parametrize(("classes", "expected"), [("null", {0, 2}), ("[hole]", {2}), ("[0]", {0})])
def test_the_objects_are_the_named_classes_or_all_but_the_background(load, classes, expected):
    dm = load(f"crop.classes={classes}")
    found = set()
    for epoch in range(12):
        replay = dm.replay(epoch, 0)
        found.add(number := replay.params[0]["crop"]["with_class"])
        assert (replay.batch["label"] == number).sum() == 1
    assert found == expected


@pytest.mark.parametrize(("classes", "fix"), [("[holes]", "Did you mean hole"), ("[3]", "0 to 2")])
def test_an_unknown_class_is_refused(load, classes, fix):
    with pytest.raises(ConfigError, match=f"crop.classes has .*{fix}"):
        load(f"crop.classes={classes}").replay(0, 0)


def test_flow_is_refused():
    dm = SyntheticFlowDataModule(num_samples=8, crop=T.ForegroundCrop((8, 8), foreground_p=1))
    with pytest.raises(ConfigError, match="needs segmentation labels"):
        dm.replay(0, 0)


def test_classes_that_are_named_after_mask_values():
    def numbers(*classes):
        crop = T.ForegroundCrop((8, 8), classes=classes)
        return list(with_class_numbers(crop, ["0", "2", "255"]).classes)

    assert numbers(255) == numbers("255") == [2]
    assert numbers(0, 1, "2") == [0, 1, 1]
    with pytest.raises(ConfigError, match="name of class 1 and the number of class 255"):
        numbers(2)
