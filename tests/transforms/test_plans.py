"""A plan is the only source of a view's pixels and labels, and can be baked."""

import dataclasses

import cv2
import numpy as np
import pytest
import torch

from densefeed import ConfigError
from densefeed import transforms as T
from densefeed.datamodules import SyntheticFlowDataModule, SyntheticSegmentationDataModule
from tests.support.batches import first


def batch_of(aug, kind=SyntheticSegmentationDataModule, **settings):
    dm = kind(num_samples=8, size=(32, 48), aug=aug, batch_size=4, num_workers=0, **settings)
    return first(dm.train_dataloader())


@dataclasses.dataclass
class Replace(T.ImageStep):
    change: object

    def apply(self, view, params):
        view.sample = self.change(view.sample)


def test_a_replaced_sample_gives_both_the_image_and_the_mask():
    def mirrored(s):
        return dataclasses.replace(s, frames=(s.frames[0][:, ::-1],), label=s.label[:, ::-1])

    ours, flipped = batch_of([Replace(mirrored)]), batch_of([T.HorizontalFlip()])
    assert ours["image"].equal(flipped["image"]) and ours["label"].equal(flipped["label"])
    with pytest.raises(ConfigError, match="labels of that same size"):
        batch_of([Replace(lambda s: dataclasses.replace(s, label=s.label[1:]))])


def test_a_step_knows_its_view():
    class FlipSecond(T.HorizontalFlip):
        def apply(self, view, params):
            if view.view_index == 1:
                super().apply(view, params)

    images = batch_of([FlipSecond()], num_augments=2)["image"]
    assert images[1::2].equal(images[::2].flip(-1))


def mark_left(frames, rng):
    frames[:, :, 0] = 7
    return frames


def test_edits_follow_the_geometry_unless_they_are_baked_first():
    late = batch_of([mark_left, T.HorizontalFlip()])["image"]
    early = batch_of([mark_left, T.Bake(), T.HorizontalFlip()])["image"]
    assert (late[..., 0] == 7).all() and (early[..., -1] == 7).all()
    assert early[..., 1:-1].equal(late[..., 1:-1])


@pytest.mark.parametrize("kind", [SyntheticFlowDataModule, SyntheticSegmentationDataModule])
def test_baking_before_exact_steps_changes_nothing(kind):
    sizing = {"crop": T.RandomCrop((24, 56)), "pad": T.Pad(16, align="center")}
    sizing |= {"occlusions": True} if kind is SyntheticFlowDataModule else {}
    steps = [T.RandomRotation(), T.HorizontalFlip(), T.VerticalFlip()]
    baked = batch_of([steps[0], T.Bake(), steps[1], T.Bake(), steps[2]], kind, **sizing)
    plain = batch_of(steps, kind, **sizing)
    assert plain["padding"].any()
    levels = 8 if cv2.__version__.startswith("4.") else 1  # it rounds places to 1/32 of a pixel
    for key in plain.keys() - {"id"}:
        most = 1e-4 + levels * key.startswith("im")
        torch.testing.assert_close(baked[key], plain[key], atol=most, rtol=0)


def test_baked_flow_stays_true_and_baked_padding_never_bleeds():
    aug = [T.RandomRotation(second_frame_degrees=2), T.Bake(), T.RandomZoom(0.3), T.RandomShift()]
    batch = batch_of(aug, SyntheticFlowDataModule)
    unbaked = batch_of([step for step in aug if step != T.Bake()], SyntheticFlowDataModule)
    both = (batch["valid"] & unbaked["valid"])[:, None].expand_as(batch["flow"])
    assert (
        both.float().mean() > 0.5 and (batch["flow"] - unbaked["flow"])[both].abs().median() < 0.01
    )
    assert not (batch["valid"] & batch["padding"][:, 0]).any()

    def white(frames, rng):
        return np.full_like(frames, 255)

    batch = batch_of([T.RandomRotation(40), white, T.Bake(), T.RandomRotation(40)])
    assert (batch["image"][:, 0] == 255).equal(~batch["padding"])
    assert (batch["label"][batch["padding"]] == 255).all()


def test_a_partner_is_for_training_and_not_for_pasting_into_flow():
    class Paste(T.ImageStep):
        deterministic = True

        def apply(self, view, params):
            view.paste(view.partner(np.random.default_rng(0)), np.ones(view.size, bool))

    with pytest.raises(ConfigError, match="flow would not stay true"):
        batch_of([Paste()], SyntheticFlowDataModule)
    with pytest.raises(ConfigError, match="only in training"):
        first(SyntheticSegmentationDataModule(num_samples=8, aug=[Paste()]).val_dataloader())
