"""Warps together with the loaders, mixing, strong views and a label's stride."""

import functools

import numpy as np
import pytest
import tifffile

from densefeed import transforms as T
from densefeed.datamodules import SegmentationFolderDataModule
from tests.support.batches import first
from tests.support.mixes import assert_repeatable, telling_photos
from tests.support.trees import save


class Unblended(T.ImageStep):
    """Makes every pixel's colour tell its class, also at an edge between two classes."""

    def apply(self, view, params):
        view.filter = "nearest"


WARPS = [
    Unblended(),
    T.RandomQuarterTurn(),
    T.RandomPerspective(p=0.5),
    T.RandomElastic(2, 16, p=0.8),
]


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    data = telling_photos(tmp_path_factory.mktemp("photos"))
    usual = {"crop": T.RandomCrop((32, 40)), "normalize": "uint8", "num_workers": 0}
    return functools.partial(SegmentationFolderDataModule, **data, **usual)


def assert_labels_are_true(images, labels, paddings):
    for image, label, padding in zip(images.numpy(), labels.numpy(), paddings.numpy(), strict=True):
        assert (label[padding] == 255).all() and not image[:, padding].any()
        known = label != 255
        assert known.any() and np.array_equal(image[0, known], 40 * label[known])


def test_warped_samples_depend_on_their_place_alone(photos, monkeypatch):
    aug = [*WARPS, T.RandomGridDistortion(p=0.5), T.CutMix(p=0.5), T.ColorJitter()]
    assert_repeatable(functools.partial(photos, aug=aug, global_batch_size=2), monkeypatch)


@pytest.mark.parametrize(
    "aug", [[*WARPS, T.CutMix(), T.ClassMix()], [T.CutMix(), *WARPS]], ids=["before", "after"]
)
def test_labels_are_true_with_a_warp_before_or_after_mixing(photos, aug):
    batch = first(photos(aug=aug, batch_size=8, pad=T.Pad(24)).train_dataloader())
    assert_labels_are_true(batch["image"], batch["label"], batch["padding"])


def test_a_strong_views_partner_is_warped_with_its_labels(photos):
    strong = T.StrongViews(cutmix=T.CutMix(), edit_padding=False)
    batch = first(photos(aug=WARPS, batch_size=8, strong=strong).train_dataloader())
    assert_labels_are_true(batch["partner_image"], batch["partner_label"], batch["partner_padding"])
    own_padding = batch["padding"][:, None] & ~batch["strong_box"]
    assert own_padding.any() and not batch["image_strong"].movedim(2, -1)[own_padding].any()


def test_a_thinned_label_is_part_of_the_whole_one(photos):
    whole, thinned = (
        first(photos(aug=WARPS, batch_size=8, **more).train_dataloader())["label"]
        for more in ({}, {"label_stride": 4, "label_offset": 1})
    )
    assert thinned.equal(whole[:, 1::4, 1::4])


def test_a_warps_padding_is_not_called_no_data(tmp_path):
    for number in range(4):
        values = np.random.default_rng(number).integers(1, 4000, (40, 48, 4), np.uint16)
        (tmp_path / "images").mkdir(exist_ok=True)
        tifffile.imwrite(
            tmp_path / f"images/{number}.tif",
            values,
            photometric="minisblack",
            planarconfig="contig",
        )
        save(tmp_path / f"masks/{number}.png", (values[..., 0] % 2).astype(np.uint8))
    dm = SegmentationFolderDataModule(
        root=tmp_path,
        classes=["a", "b"],
        bands="all",
        mode="train_noval",
        aug=[T.RandomElastic(2, 12)],
        batch_size=4,
        num_workers=0,
    )
    batch = first(dm.train_dataloader())
    assert batch["image"].shape == (4, 4, 40, 48) and batch["padding"].any()
    assert batch["padding"].equal(batch["label"] == 255) and not batch["no_data"].any()
