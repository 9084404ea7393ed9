"""CutMix and ClassMix."""

import functools

import numpy as np
import pytest
from PIL import Image
from scipy.stats import ks_2samp

import densefeed
from densefeed import ConfigError
from densefeed import transforms as T
from densefeed.datamodules import SegmentationFolderDataModule, SyntheticFlowDataModule
from densefeed.pictures.segmentation import draw
from densefeed.pictures.sheet import Shot
from tests.support.batches import first
from tests.support.mixes import assert_repeatable, telling_photos

SIZE = (32, 36)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    settings = telling_photos(tmp_path_factory.mktemp("photos"))
    sizing = {"crop": T.RandomCrop(SIZE), "global_batch_size": 8, "num_workers": 0}
    return functools.partial(SegmentationFolderDataModule, **settings, **sizing)


def plain_view(root, name, params):
    """int [H,W,5]: a cropped and flipped photo, its label, and whether a pixel is picture."""
    image, mask = (np.array(Image.open(root / f"{k}/{name}.png")) for k in ("images", "masks"))
    top, left = params["crop"]["top"], params["crop"]["left"]
    view = np.full((*SIZE, 5), (0, 0, 0, 255, 0))
    seen = np.dstack([image, mask, 0 * mask + 1])[top : top + SIZE[0], left : left + SIZE[1]]
    view[: len(seen), : seen.shape[1]] = seen
    return view[:, ::-1] if "aug.flip" in params else view


@pytest.mark.parametrize("step", [T.CutMix(), T.ClassMix()], ids=["cutmix", "classmix"])
def test_a_mix_equals_a_plain_one(photos, step):
    dm, changed = photos(aug={"flip": T.HorizontalFlip(p=0.5), "mix": step}), 0
    for replay in (dm.replay(epoch, position) for epoch in range(3) for position in range(8)):
        drawn = replay.params[0]["aug.mix"]
        ours = plain_view(dm.root, replay.id, replay.params[0])
        theirs = plain_view(dm.root, drawn["partner"]["id"], drawn["partner"]["params"])
        if "box" in drawn:
            (top, left, height, width), (y, x) = drawn["box"], np.indices(SIZE)
            taken = (top <= y) & (y < top + height) & (left <= x) & (x < left + width)
        else:
            present = set(theirs[..., 3].flat) - {255}
            assert set(drawn["classes"]) <= present and len(drawn["classes"]) == len(present) // 2
            taken = np.isin(theirs[..., 3], drawn["classes"])
        mixed = np.where((taken & ours[..., 4] & theirs[..., 4])[..., None], theirs, ours)
        batch = replay.batch
        found = [batch["image"][0].permute(1, 2, 0), batch["label"][0], ~batch["padding"][0]]
        np.testing.assert_array_equal(np.dstack(found), mixed)
        changed += (mixed != ours).any()
    assert changed >= 18


@pytest.mark.parametrize(
    "sizing",
    [{}, {"crop": None}, {"pad": T.Pad(16, "edge", "center")}],
    ids=["cropped", "whole", "padded"],
)
def test_every_labelled_pixel_matches_after_mixes(photos, sizing):
    aug = [T.HorizontalFlip(p=0.5), T.CutMix(), T.VerticalFlip(p=0.5), T.ClassMix(), T.CutMix()]
    batch = first(photos(aug=aug, num_augments=3, **sizing).train_dataloader())
    labelled = batch["label"] != 255
    assert batch["image"][:, 0][labelled].equal(40 * batch["label"][labelled])
    assert not (labelled & batch["padding"]).any() and batch["padding"].any()
    origins = [
        len(green[shown].unique())
        for green, shown in zip(batch["image"][:, 1], labelled, strict=True)
    ]
    assert np.mean(origins) > 2.5


def test_labels_match_when_mixes_are_zoomed_and_turned(photos):
    aug = [T.RandomRotation(30), T.CutMix(), T.ClassMix(), T.RandomRotation(30)]
    unblended = T.FitCanvas((44, 44))  # it takes the nearest pixels
    batch = first(photos(aug=aug, scale=unblended).train_dataloader())
    labelled = batch["label"] != 255
    assert batch["image"][:, 0][labelled].equal(40 * batch["label"][labelled])
    assert labelled.float().mean() > 0.5 and not (labelled & batch["padding"]).any()


def test_a_partner_keeps_its_own_colours_and_later_colours_cover_both(photos):
    def paint(channel):
        def edit(frames, rng):
            frames[..., channel] = rng.integers(256)
            return frames

        return edit

    dm = photos(aug=[paint(0), T.CutMix(), paint(2)], scale=T.RandomScale(1, 1))
    for image in first(dm.train_dataloader())["image"]:
        assert [len(image[channel].unique()) for channel in (0, 2)] == [2, 1]


def test_boxes_are_distributed_as_unimatchs():
    rng, side = np.random.default_rng(0), 321

    def published():
        area = rng.uniform(0.02, 0.4) * side * side
        while True:
            ratio, (top, left) = rng.uniform(0.3, 1 / 0.3), rng.integers(side, size=2)
            height, width = int(np.sqrt(area * ratio)), int(np.sqrt(area / ratio))
            if top + height <= side and left + width <= side:
                return top, left, height, width

    ours = np.array([T.CutMix().draw_box((side, side), rng) for _ in range(2000)])
    assert (ks_2samp(ours, [published() for _ in range(2000)]).pvalue > 0.001).all()
    assert (ours[:, 2] * ours[:, 3]).mean() / side**2 == pytest.approx(0.207, abs=0.008)


@pytest.mark.parametrize("size", [(1, 1), (20, 900), (321, 321)])
@pytest.mark.parametrize("area", [0, 0.5, 0.97, 1])
def test_any_box_fits_and_keeps_its_area(size, area):
    rng, step = np.random.default_rng(0), T.CutMix(area=(area, area))
    for top, left, height, width in (step.draw_box(size, rng) for _ in range(20)):
        assert 0 <= top <= size[0] - height and 0 <= left <= size[1] - width
        assert height * width <= area * size[0] * size[1] + 1e-6 <= (height + 1) * (width + 1)


def test_the_partner_is_any_other_training_sample_or_a_lone_one_itself(photos):
    def partners(**settings):
        dm = photos(aug={"mix": T.CutMix()}, global_batch_size=1, **settings)
        names = dm.ids("train")
        replays = (dm.replay(epoch, id=names[0]) for epoch in range(12))
        return names, {replay.params[0]["aug.mix"]["partner"]["id"] for replay in replays}

    names, found = partners(subset=3)
    assert found == set(names[1:])
    names, found = partners(subset=0.01)
    assert [*found] == names


def test_validations_photos_enter_no_labelled_sample_and_its_labels_none_at_all(photos):
    dm = photos(
        aug={"cut": T.CutMix(), "classes": T.ClassMix()}, unlabelled="val", global_batch_size=10
    )
    held_out, loader = {20 * int(name) for name in dm.ids("val")}, dm.train_dataloader()
    for batch in (batch for _ in range(4) for batch in loader):
        for name, image, label in zip(batch["id"], batch["image"], batch["label"], strict=True):
            if name.startswith("unlabelled/"):
                assert (label == 255).all()
            else:
                assert not held_out & set(image[1][image.any(0)].tolist())
    plain = first(photos(global_batch_size=10).val_dataloader())
    assert first(dm.val_dataloader())["image"].equal(plain["image"])


def test_mixed_samples_depend_on_their_place_alone(photos, monkeypatch):
    aug = [T.ColorJitter(), T.CutMix(p=0.8), T.ClassMix(p=0.8)]
    assert_repeatable(functools.partial(photos, aug=aug, global_batch_size=2), monkeypatch)


def test_flow_is_not_mixed():
    with pytest.raises(ConfigError, match="not a step for flow"):
        SyntheticFlowDataModule(aug=[T.CutMix()])


@pytest.mark.parametrize("name", ["cutmix", "classmix"])
def test_a_mix_is_switched_on_by_name_and_the_preview_shows_its_partner(name):
    words = ["dataset=synthetic_segmentation", "dataset.num_samples=8", "dataset.size=[32,48]"]
    dm = densefeed.load(*words, "batch_size=2", "aug=basic", f"aug.{name}.p=1")
    plans, batch = dm.loaders.training_maker().alone(key := dm.loaders.order().key(0, 0))
    partner = dm.replay(0, 0).params[0][f"aug.{name}"]["partner"]["id"]
    assert (
        f"source of partner {partner}" in draw(dm, Shot(key, plans[0].stored, plans, batch)).panels
    )
