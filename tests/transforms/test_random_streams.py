"""Equal steps draw the same values, however they are written down."""

import pytest

import densefeed
from densefeed import transforms as T
from densefeed.datamodules import SyntheticLidarDataModule, SyntheticSegmentationDataModule
from densefeed.samples import Draws, SegmentationSample
from densefeed.transforms import lidar as L
from densefeed.transforms.step import Chain
from tests.support import trees

IMAGES = ("dataset=synthetic_segmentation", "dataset.num_samples=8", "dataset.size=[32,48]")


def drawn(dm):
    return [list(dm.replay(epoch, 0).params[0].values()) for epoch in range(12)]


def test_a_flip_of_x_by_name_draws_as_it_does_in_python():
    by_name = densefeed.load("dataset=synthetic_lidar", "dataset.num_samples=8", "aug.flip_x.p=0.5")
    expected = drawn(by_name)
    assert [] in expected and [{}] in expected
    for aug in ([L.RandomSceneFlip("x")], {"mirror": L.RandomSceneFlip("x")}):
        assert drawn(SyntheticLidarDataModule(num_samples=8, aug=aug)) == expected


@pytest.mark.parametrize(
    "words",
    [
        "aug.blur.p=0.5 +aug.more._target_=densefeed.transforms.RandomBlur",
        "aug.zoom.p=0.5 +aug.more._target_=densefeed.transforms.RandomZoom",
        "+aug.grain._target_=densefeed.transforms.RandomNoise",
        "+aug.soft._target_=albumentations.Blur",
    ],
)
def test_the_command_line_a_dict_and_a_list_draw_alike(words):
    if "albumentations" in words:
        pytest.importorskip("albumentations")
    by_name = densefeed.load(*IMAGES, *words.split())
    steps = list(by_name.aug.values())
    for aug in (steps, dict(zip("ab", steps, strict=False))):
        in_python = SyntheticSegmentationDataModule(num_samples=8, size=(32, 48), aug=aug)
        assert drawn(in_python) == drawn(by_name)


def test_a_class_draws_alike_from_any_module():
    def run(module):
        step = type("Turn", (T.RandomRotation,), {"__module__": module})()
        return Chain({"a": step}).run(
            T.View(SegmentationSample((trees.texture(),))), Draws(0, 0, 0)
        )

    assert run("steps") == run("project.steps")


def test_the_streams_of_the_released_options_keep_their_names():
    flips = [L.RandomSceneFlip(axis) for axis in "yx"]
    assert [flip.stream_name(0) for flip in flips] == ["RandomSceneFlip/0", "RandomSceneFlip/1"]
    assert len({flip.stream_name(number) for flip in flips for number in range(3)}) == 6
