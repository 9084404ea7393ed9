"""Transforms of albumentations and torchvision serve as steps."""

import random

import numpy as np
import pytest
import torch

import densefeed
from densefeed import ConfigError
from densefeed.datamodules import SyntheticFlowDataModule
from densefeed.transforms import LibraryTransform
from tests.support.rendering import PHOTO, SMALL, rendered

A = pytest.importorskip("albumentations")
v2 = pytest.importorskip("torchvision.transforms.v2")

FOG = "+aug.fog._target_=albumentations.RandomFog"
JITTER = ("+aug.tv._target_=torchvision.transforms.v2.ColorJitter", "+aug.tv.hue=0.4")


def flow(*aug, **settings):
    return SyntheticFlowDataModule(num_samples=8, size=(32, 48), aug=list(aug), **settings)


def images(dm):
    return torch.cat([batch["images"] for batch in dm.train_dataloader()])


def global_states():
    return random.getstate(), np.random.get_state()[2], torch.get_rng_state().tolist()  # noqa: NPY002


def noisy(image, **_):
    return image ^ np.random.randint(8, size=image.shape, dtype=np.uint8)  # noqa: NPY002


TRANSFORMS = [
    *(A.RandomFog(p=1), A.GaussNoise(p=1), A.ISONoise(p=1), A.RandomRain(p=1), A.CLAHE(p=1)),
    *(A.CoarseDropout(p=1), A.Compose([A.OneOf([A.Blur(), A.ToSepia()], p=1), A.RandomGamma()])),
    *(v2.ColorJitter(0.4, 0.4, 0.4, 0.2), v2.GaussianBlur(5), v2.JPEG((5, 50)), v2.Grayscale()),
    *(v2.RandomPhotometricDistort(p=0.9), v2.RandomErasing(p=1, value="random")),
    v2.RandomChoice([v2.RandomInvert(1), v2.RandomOrder([v2.RandomEqualize(1), v2.RGB()])]),
]


@pytest.mark.parametrize("transform", TRANSFORMS, ids=lambda each: type(each).__name__)
def test_a_transform_repeats_on_threads_and_leaves_the_global_streams_alone(transform):
    before = global_states()
    made = images(flow(transform, num_workers=2))
    assert global_states() == before
    assert made.equal(images(flow(transform, num_workers=0)))
    assert not made.equal(images(flow(num_workers=0)))
    step = LibraryTransform(transform)
    first, second = rendered(step, frames=(PHOTO, PHOTO))[0]
    assert np.array_equal(first, second)
    assert np.array_equal(rendered(step, size=(64, 80), dirt=255)[0][0, 5:52, 3:64], first)


def test_the_result_is_the_librarys_own():
    assert np.array_equal(
        rendered(LibraryTransform(A.ToSepia(p=1)))[0][0], A.ToSepia(p=1)(image=PHOTO)["image"]
    )
    assert np.array_equal(rendered(LibraryTransform(v2.RandomInvert(1)))[0][0], 255 - PHOTO)


def test_on_the_command_line_p_is_the_librarys_and_a_replay_shows_it():
    def taken(*words):
        dm = densefeed.load(*SMALL, *words)
        return [dm.replay(epoch, 0).params[0] for epoch in range(12)]

    fog = [params.get("aug.fog") for params in taken(FOG)]
    assert 0 < fog.count(None) < 12
    more = taken(*JITTER, "+aug.tv.p=0.5", FOG, "+aug.a._target_=albumentations.RandomFog")
    assert [params.get("aug.fog") for params in more] == fog
    assert 0 < sum("aug.tv" in params for params in more) < 12
    assert not any(taken(FOG, *JITTER, "without=[fog,tv]"))


def test_a_container_is_built_from_the_command_line_and_described_alike_each_time():
    members = "[{_target_:albumentations.Blur,p:0.2},{_target_:albumentations.ToGray}]"
    words = ("+aug.x._target_=albumentations.OneOf", f"+aug.x.transforms={members}")
    text = densefeed.load(*SMALL, *words).describe_steps()["aug.x"]
    assert text.startswith("LibraryTransform(OneOf([Blur(p=0.2") and text.endswith(", p=0.5)")


@pytest.mark.parametrize(
    ("transform", "expected"),
    [
        (A.HorizontalFlip(), r"labels would not follow. Use aug.hflip.p"),
        (A.Compose([A.Blur(), A.OneOf([A.Rotate()])]), "has Rotate, .* Use aug.rotate.p"),
        (A.ElasticTransform(), "labels would not follow. Use aug.elastic.p"),
        (A.GlassBlur(), "flow would not stay true"),
        (A.Normalize(), "normalize=imagenet"),
        (v2.RandomCrop(8), "Use crop=random"),
        (v2.RandomApply([v2.Resize(8)]), "Use scale=fixed"),
        (v2.RandAugment(), "aug=randaugment"),
        (v2.Lambda(lambda image: image / 255), "returned float32"),
    ],
    ids=lambda each: type(each).__name__,
)
def test_one_that_would_spoil_the_labels_or_the_batch_is_refused(transform, expected):
    with pytest.raises(ConfigError, match=expected):
        flow(transform).replay(0, 0)


@pytest.mark.parametrize(
    ("word", "expected"),
    [("alpha_cof=0.1", "Did you mean alpha_coef"), ("alpha_coef=7", "refuses its settings")],
)
def test_a_wrong_setting_is_refused(word, expected):
    with pytest.raises(ConfigError, match=expected):
        densefeed.load(FOG, f"+aug.fog.{word}")


def test_one_that_needs_the_global_streams_asks_for_processes():
    transform, before = A.Lambda(image=noisy), global_states()
    with pytest.raises(ConfigError, match="worker_type=process"):
        images(flow(transform, num_workers=2, worker_type="thread"))
    alone = images(flow(transform, num_workers=0))
    assert alone.equal(images(flow(transform, num_workers=1, worker_type="process")))
    assert global_states() == before


def test_a_strong_view_takes_one_too():
    words = ("dataset=synthetic_segmentation", *SMALL, "strong=unimatch")
    dm = densefeed.load(*words, "+strong.steps.x._target_=torchvision.transforms.v2.Grayscale")
    strong = dm.replay(0, 0).batch["image_strong"]
    assert strong[:, :, 0].equal(strong[:, :, 2])
    with pytest.raises(ConfigError, match=r"strong\.steps\.x has HorizontalFlip"):
        densefeed.load(*words, "+strong.steps.x._target_=albumentations.HorizontalFlip")


def test_a_lambda_is_refused_if_it_moves_pixels():
    mirror = A.Lambda(image=lambda image, **_: image[:, ::-1])
    for moving in (v2.Lambda(lambda x: x.flip(-1)), A.Compose([mirror])):
        with pytest.raises(ConfigError, match="Lambda that moves pixels"):
            flow(moving)
    darker = A.Compose([A.Lambda(image=lambda image, **_: image // 2)])
    assert images(dm := flow(darker)).max() < 128 and dm.state_dict()["steps"]


def test_the_members_of_a_compose_draw_independently():
    def adding(amount):
        def add(image, **_):
            return image + amount

        return A.Lambda(image=add, p=0.5)

    step = LibraryTransform(A.Compose([adding(1), adding(2), A.Compose([adding(4)])]))
    black = np.zeros((3, 2, 2), np.uint8)
    counts = np.bincount([step._call(black, seed)[0, 0, 0] for seed in range(400)], minlength=8)
    assert counts.min() > 30 and counts.max() < 70
