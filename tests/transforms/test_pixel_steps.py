"""The pixel steps against torchvision and albumentations, and at the image's edge."""

from collections import Counter

import numpy as np
import pytest
import torch

import densefeed
from densefeed import ConfigError
from densefeed.config.without import active_steps
from densefeed.samples import Draws, ImageSample
from densefeed.transforms import (
    OneOf,
    RandomBlur,
    RandomGamma,
    RandomGray,
    RandomJpeg,
    RandomNoise,
    RandomRotation,
    View,
)
from densefeed.transforms.step import Chain
from tests.support.rendering import PHOTO, SMALL, rendered


def by_torchvision(name, *arguments):
    functional = pytest.importorskip("torchvision.transforms.v2.functional")
    image = torch.from_numpy(PHOTO.copy()).permute(2, 0, 1)
    return getattr(functional, name)(image, *arguments).permute(1, 2, 0).numpy()


@pytest.mark.parametrize(
    ("step", "theirs"),
    [
        (RandomBlur((0.1, 0.1)), ("gaussian_blur", 1, 0.1)),
        (RandomBlur((0.7, 0.7)), ("gaussian_blur", 5, 0.7)),
        (RandomBlur((2, 2)), ("gaussian_blur", 13, 2.0)),
        (RandomGray(), ("rgb_to_grayscale", 3)),
        (RandomGamma((0.5, 0.5)), ("adjust_gamma", 0.5)),
        (RandomGamma((1.7, 1.7)), ("adjust_gamma", 1.7)),
        (RandomJpeg((20, 20)), ("jpeg", 20)),
    ],
)
def test_a_step_agrees_with_torchvision(step, theirs):
    assert np.abs(rendered(step)[0][0] - by_torchvision(*theirs)).max() <= 1


def test_noise_is_distributed_as_that_of_albumentations():
    theirs = pytest.importorskip("albumentations").GaussNoise((8 / 255, 8 / 255), p=1)
    theirs.set_random_seed(0)
    flat = np.full((200, 200, 3), 128, np.uint8)
    ours = rendered(RandomNoise((8, 8)), frames=(flat, flat))[0]
    shares = [0.001, 0.05, 0.25, 0.5, 0.75, 0.95, 0.999]
    expected = np.quantile(theirs(image=flat)["image"], shares)
    assert np.abs(np.quantile(ours, shares) - expected).max() <= 1
    assert (ours.mean(), ours.std()) == pytest.approx((128, 8), abs=0.05)
    planes = ours.transpose(0, 3, 1, 2).reshape(6, -1)
    assert np.abs(np.corrcoef(planes) - np.eye(6)).max() < 0.02


def test_noise_saturates():
    assert rendered(RandomNoise((9, 9)), frames=(PHOTO * 0,))[0].max() < 50


STEPS = [RandomBlur((2, 2)), RandomGray(), RandomGamma(), RandomJpeg(), RandomNoise((5, 5))]


@pytest.mark.parametrize("step", STEPS[:-1], ids=repr)
def test_padding_changes_nothing_in_the_picture(step):
    padded, padding = rendered(step, size=(64, 80))
    assert np.array_equal(padded[:, 5:52, 3:64], rendered(step)[0])
    assert padding.sum() == 64 * 80 - 47 * 61 and not padded[padding].any()


@pytest.mark.parametrize("step", STEPS, ids=repr)
def test_slanted_padding_never_bleeds_in(step):
    steps, frames = (RandomRotation(40, 20), step), (PHOTO * 0 + 200,) * 2
    clean, padding = rendered(*steps, frames=frames, size=(64, 80))
    assert np.array_equal(clean, rendered(*steps, frames=frames, size=(64, 80), dirt=255)[0])
    assert np.ptp(clean[~padding]) <= (50 if isinstance(step, RandomNoise) else 0)
    assert not clean[padding].any()


def test_one_of_chooses_in_proportion_to_p():
    chain = Chain({"x": OneOf({"a": RandomGray(p=0.2), "b": RandomBlur(p=0.6)}, p=0.5)})
    taken = [chain.run(View(ImageSample((PHOTO,))), Draws(0, 0, n)) for n in range(1000)]
    counts = Counter(params.get("x", {}).get("chosen") for params in taken)
    assert [counts[n] for n in (None, "a", "b")] == pytest.approx([500, 125, 375], abs=40)
    only = OneOf([RandomBlur(p=0), lambda frames, rng: 255 - frames])
    assert np.array_equal(rendered(only)[0][0], 255 - PHOTO)


@pytest.mark.filterwarnings("error::densefeed.DataWarning")
def test_one_of_takes_steps_by_name_with_their_settings():
    words = (*SMALL, "aug=raft", "aug.one_of.p=0.5", "aug.one_of.steps=[blur,color]")
    dm = densefeed.load(*words, "aug.blur.sigma=[1,3]")
    assert list(dm.aug) == ["hflip", "vflip", "one_of", "erase", "limit"]
    color = densefeed.load("aug=raft").aug["color"]
    assert dm.aug["one_of"].steps == {"blur": RandomBlur((1, 3)), "color": color}
    assert active_steps(densefeed.load(*words, "without=blur"))[-2:] == ["limit", "color"]


@pytest.mark.parametrize(
    ("steps", "expected"),
    [("[blurr]", "Did you mean blur"), ("[shift]", "one_of.steps.shift"), ("[]", "must be a list")],
)
def test_one_of_refuses_a_step_that_does_not_fit(steps, expected):
    with pytest.raises(ConfigError, match=expected):
        words = ("aug.one_of.p=1", f"aug.one_of.steps={steps}")
        densefeed.load("dataset=synthetic_segmentation", *words)
