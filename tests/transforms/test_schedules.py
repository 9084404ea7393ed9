"""`epochs` makes a step act in some epochs only, and steps cannot be replaced during `fit`."""

import numpy as np
import pytest

import densefeed
from densefeed import ConfigError
from densefeed import transforms as T
from densefeed.datamodules import SyntheticSegmentationDataModule
from densefeed.datamodules.lightning.packages import Callback
from tests.support.batches import first, stream
from tests.support.mixes import assert_repeatable
from tests.support.rendering import SMALL
from tests.support.toy import toy_class, toy_data, toy_trainer

PHOTOS = ("dataset=synthetic_segmentation", *SMALL)
STREETS = ("dataset=synthetic_lidar", "dataset.num_samples=4")


def invert(frames, rng):
    return 255 - frames


def brighten(frames, rng, epochs):
    return np.maximum(frames, epochs)


def load(*words):
    return densefeed.load(*words, "num_workers=0", "batch_size=2")


def photos(**settings):
    defaults = {"num_samples": 4, "size": (32, 48), "global_batch_size": 2, "num_workers": 0}
    return SyntheticSegmentationDataModule(**defaults | settings)


@pytest.mark.parametrize(
    ("words", "name", "key"),
    [
        (("aug=raft", *SMALL), "color", "images"),
        ((*PHOTOS, "aug.blur.p=1", "aug.blur.sigma=[1,2]"), "blur", "image"),
        ((*STREETS, "aug=heavy"), "paste", "points"),
        ((*PHOTOS, f"+aug.mine._target_={__name__}.invert", "+aug.mine.p=1"), "mine", "image"),
        ((*PHOTOS, "+aug.a._target_=albumentations.InvertImg", "+aug.a.p=1"), "a", "image"),
    ],
)
def test_a_step_acts_within_its_epochs_and_is_off_outside_them(words, name, key):
    pytest.importorskip("albumentations" if name == "a" else "densefeed")
    plus = "+" if name in ("mine", "a") else ""
    scheduled = load(*words, f"{plus}aug.{name}.epochs=[1,3]")
    on, off = load(*words), load(*words, f"aug.{name}.p=0")
    for epoch, (like, unlike) in enumerate([(off, on), (on, off), (on, off), (off, on)]):
        values = scheduled.replay(epoch, 0).batch[key]
        assert values.equal(like.replay(epoch, 0).batch[key])
        assert not values.equal(unlike.replay(epoch, 0).batch[key])
    texts = [
        [t for n, t in dm.describe_steps().items() if n.endswith(name)] for dm in (scheduled, on)
    ]
    assert texts[0] == [f"{texts[1][0]} from epoch 1, before epoch 3"]


def test_a_function_keeps_its_own_setting_of_that_name():
    dm = load(*PHOTOS, f"+aug.mine._target_={__name__}.brighten", "+aug.mine.epochs=200")
    assert dm.replay(0, 0).batch["image"].min() == 200


def test_partners_choices_and_strong_views_follow_the_epoch():
    late = {"epochs": (2, None)}
    choice = T.OneOf({"early": T.RandomBlur(epochs=(0, 2)), "late": T.RandomNoise(**late)})
    dm = photos(
        aug={"gray": T.RandomGray(**late), "mix": T.CutMix(), "choice": choice},
        strong=T.StrongViews(1, {"gamma": T.RandomGamma(**late)}, T.CutMix(**late)),
    )
    for epoch, is_late in [(1, False), (2, True), (900, True)]:
        drawn = dm.replay(epoch, 0).params[0]
        assert ("aug.gray" in drawn["aug.mix"]["partner"]["params"]) == is_late
        assert (drawn["aug.choice"]["chosen"] == "late") == is_late
        (strong,) = drawn["strong"]["views"]
        assert ("gamma" in strong["steps"]) == ("box" in strong) == is_late
        assert ("gamma" in strong.get("partner_steps", ())) == is_late


def test_samples_repeat_for_any_workers_ranks_and_cache(monkeypatch, tmp_path):
    aug = [T.RandAugment(4, epochs=(0, 1)), T.TrivialAugment(epochs=(1, None))]
    settings = {"aug": aug, "crop": T.ForegroundCrop((24, 24)), "cache_dir": tmp_path}
    assert_repeatable(lambda **way: photos(**settings, **way), monkeypatch)


def test_a_fit_resumes_across_the_boundary(tmp_path):
    def fit(steps, aug, ckpt_path=None):
        model, trainer = toy_class()(), toy_trainer(max_steps=steps, limit_val_batches=0)
        trainer.fit(model, datamodule=toy_data(aug=aug), ckpt_path=ckpt_path)
        trainer.save_checkpoint(tmp_path / "last.ckpt")
        return [mark for batch in model.seen for mark in batch]

    aug = [T.VerticalFlip(epochs=(0, 1))]
    seen = fit(3, aug) + fit(10, aug, tmp_path / "last.ckpt")
    assert seen == fit(10, aug)
    assert seen[:20] == fit(5, [T.VerticalFlip()]) and seen[20:] == fit(10, [])[20:]


@pytest.mark.parametrize("epochs", ["15", "[3,2]", "[-1,2]", "[0,1.5]"])
def test_a_wrong_schedule_is_refused(epochs):
    with pytest.raises(ConfigError, match=r"aug.hflip.epochs is .*such as \[0,15\]"):
        load("aug=basic", f"aug.hflip.epochs={epochs}")


class Switch(Callback):
    def __init__(self, dm):
        self.dm = dm

    def setup(self, *_, **__):
        self.dm.aug = [T.VerticalFlip()]  # There is no loader yet.

    def on_train_epoch_end(self, *_):
        self.dm.aug = []


@pytest.mark.parametrize("bare", [False, True])
def test_new_steps_during_fit_are_refused(bare):
    dm = toy_data()
    trainer = toy_trainer(max_epochs=2, limit_val_batches=0, callbacks=[Switch(dm)])
    with pytest.raises(ConfigError, match=r"dm.aug was assigned during fit.*epochs=\[0,15\]"):
        trainer.fit(toy_class()(), dm.train_dataloader() if bare else dm)
    dm.aug = []
    assert first(dm.train_dataloader()) and "aug" not in str(dm.describe_steps())


def test_new_steps_act_if_the_trainer_reloads():
    dm, model = toy_data(), toy_class()()
    flags = {"max_epochs": 2, "limit_val_batches": 0, "reload_dataloaders_every_n_epochs": 1}
    toy_trainer(callbacks=[Switch(dm)], **flags).fit(model, dm)
    loader = toy_data(aug=[T.VerticalFlip(epochs=(0, 1))]).train_dataloader()
    expected = stream(dm.to_device(batch, "cpu") for _ in range(2) for batch in loader)
    assert [mark for batch in model.seen for mark in batch] == expected


def test_a_loader_that_counts_its_own_passes_refuses_a_schedule():
    with pytest.raises(ConfigError, match=r"aug.gray.epochs is set, but this loader counts"):
        photos(aug={"gray": T.RandomGray(epochs=(0, 2))}).unlabelled_dataloader()
